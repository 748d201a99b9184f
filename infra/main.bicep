// Everything that `azd up` makes. main.parameters.json fills the parameters from `azd env set`.
targetScope = 'subscription'

import { tokenSettings } from 'settings.bicep'

@minLength(1)
@maxLength(64)
param environmentName string

@description('A region that offers Flex Consumption.')
@minLength(1)
param location string

@description('How callers prove who they are. tokens: OIDC, which needs the audience. keys: the API keys. own: Host(authenticate=...), or only Telegram.')
@allowed(['tokens', 'keys', 'both', 'own'])
param authentication string

@description('AGENTFN_ISSUERS. Empty means this tenant of Entra ID.')
param issuers string = ''

@description('AGENTFN_AUDIENCE: for Entra ID, the client id of the API\'s registration.')
param audience string = ''

@description('AGENTFN_SCOPES. Empty means Agents.Use or Agents.Call. `none` admits every token for the audience.')
param scopes string = ''

@description('AGENTFN_API_KEYS: name=key pairs.')
@secure()
param apiKeys string = ''

@description('The resource id of an Azure OpenAI account, for the app to use with no key.')
param azureOpenAiAccount string = ''

@description('The name of a model deployment in that account.')
param azureOpenAiModel string = ''

@description('More app settings. Empty ones are left out.')
param settings object = {}

@description('More app settings, to keep in Key Vault. Empty ones are left out.')
@secure()
param secrets object = {}

@allowed([512, 2048, 4096])
param instanceMemoryMB int = 2048

@minValue(1)
@maxValue(1000)
param maximumInstanceCount int = 40

@description('Requests at once on one instance. A turn mostly waits for its model, and Python\'s default is 1.')
@minValue(1)
@maxValue(1000)
param httpConcurrency int = 32

@description('HTTP instances that never go cold, and are billed while idle.')
@minValue(0)
param alwaysReady int = 0

@description('The same for background turns, which run on instances of their own. With none, the first turn after a pause waits for one.')
@minValue(0)
param alwaysReadyWorkers int = 0

var takesTokens = contains(['tokens', 'both'], authentication)
var takesKeys = contains(['keys', 'both'], authentication)
var tenantIssuer = '${environment().authentication.loginEndpoint}${tenant().tenantId}/v2.0'

// azd also reads the shell's variables, and the app refuses to choose between two models.
var unused = empty(azureOpenAiAccount) ? [] : ['OPENAI_API_KEY', 'OPENAI_BASE_URL', 'OPENAI_MODEL']

var required = union(
  takesTokens ? { AGENTFN_AUDIENCE: length(audience) } : {},
  takesKeys ? { AGENTFN_API_KEYS: length(apiKeys) } : {},
  empty(azureOpenAiAccount) ? {} : { AZURE_OPENAI_MODEL: length(azureOpenAiModel) }
)

resource group 'Microsoft.Resources/resourceGroups@2022-09-01' = {
  name: 'rg-${environmentName}'
  location: location
  tags: { 'azd-env-name': environmentName }
}

module checks 'required.bicep' = [
  for setting in items(required): {
    name: '${setting.key}-must-be-set'
    scope: group
    params: { characters: setting.value }
  }
]

module app 'app.bicep' = {
  name: 'app'
  scope: group
  dependsOn: [checks]
  params: {
    location: location
    tags: { 'azd-env-name': environmentName }
    settings: toObject(
      filter(
        items(union({ AGENTFN_MEMORY_MB: instanceMemoryMB }, settings, takesTokens ? tokenSettings(issuers, audience, scopes, tenantIssuer) : {})),
        each => !empty(string(each.value)) && !contains(unused, each.key)
      ),
      each => each.key,
      each => string(each.value)
    )
    secrets: toObject(
      filter(
        items(union(secrets, { AGENTFN_API_KEYS: takesKeys ? apiKeys : '' })),
        each => !empty(each.value) && !contains(unused, each.key)
      ),
      each => each.key,
      each => each.value
    )
    azureOpenAiAccount: azureOpenAiAccount
    azureOpenAiModel: azureOpenAiModel
    scale: {
      instanceMemoryMB: instanceMemoryMB
      maximumInstanceCount: maximumInstanceCount
      triggers: { http: { perInstanceConcurrency: httpConcurrency } }
      alwaysReady: filter(
        [{ name: 'http', instanceCount: alwaysReady }, { name: 'function:worker', instanceCount: alwaysReadyWorkers }],
        each => each.instanceCount > 0
      )
    }
  }
}

output AZURE_RESOURCE_GROUP string = group.name
output AGENTS_URL string = app.outputs.url
output STORAGE_ACCOUNT string = app.outputs.storageAccount
