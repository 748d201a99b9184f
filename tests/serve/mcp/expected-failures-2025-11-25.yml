# Only what does not apply to a server whose tools are agents and workflows.
# docs/maintainers/conformance.md gives the reasons.
server:
  # Resources, prompts and the completion of their arguments
  - completion-complete
  - prompts-get-embedded-resource
  - prompts-get-simple
  - prompts-get-with-args
  - prompts-get-with-image
  - prompts-list
  - resources-list
  - resources-read-binary
  - resources-read-text
  - resources-subscribe
  - resources-templates-read
  - resources-unsubscribe
  # A log level, the client's model, and forms with given schemas
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  - logging-set-level
  - tools-call-sampling
  - tools-call-with-logging
