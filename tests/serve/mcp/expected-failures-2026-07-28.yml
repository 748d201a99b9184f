# Only what does not apply to a server of tools that has no session.
# docs/maintainers/conformance.md gives the reasons.
server:
  # Resources, prompts and the completion of their arguments
  - caching:sep-2549-prompts-list-caching-hints
  - caching:sep-2549-resources-list-caching-hints
  - caching:sep-2549-resources-templates-list-caching-hints
  - completion-complete
  - input-required-result-non-tool-request
  - prompts-get-embedded-resource
  - prompts-get-simple
  - prompts-get-with-args
  - prompts-get-with-image
  - prompts-list
  - resources-list
  - resources-read-binary
  - resources-read-text
  - resources-templates-read
  - sep-2164-resource-not-found
  # A tool that asks for the client's model or roots
  - input-required-result-basic-list-roots
  - input-required-result-basic-sampling
  - input-required-result-capability-check
  - input-required-result-multiple-input-requests
  - server-stateless:sep-2575-missing-capability-http-400
  - server-stateless:sep-2575-server-rejects-undeclared-capability
  # A warning: it answers a question that was never asked, with no requestState
  - input-required-result-ignore-extra-params
