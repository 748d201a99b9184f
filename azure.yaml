name: agentfn
requiredVersions:
  # In older versions, `azd down` deletes every group that the template touches, the Azure OpenAI account's too.
  azd: ">= 1.24.1"
services:
  agents:
    project: .
    language: python
    host: function
