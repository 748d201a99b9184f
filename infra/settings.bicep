// The app settings that follow from other values.

@export()
@description('Without a scope or role, every identity in the tenant could get a token that is accepted.')
func tokenSettings(issuers string, audience string, scopes string, tenantIssuer string) object => {
  AGENTFN_ISSUERS: empty(trim(issuers)) ? tenantIssuer : issuers
  AGENTFN_AUDIENCE: audience
  AGENTFN_SCOPES: empty(trim(scopes)) ? 'Agents.Use,Agents.Call' : scopes
}

@export()
@description('The Functions host and agentfn reach storage the same way: as the managed identity.')
func storeSettings(store string, endpoints object, clientId string) object => {
  AGENTFN_STORE: 'azure:${store}'
  AzureWebJobsStorage__blobServiceUri: endpoints.blob
  AzureWebJobsStorage__queueServiceUri: endpoints.queue
  AzureWebJobsStorage__tableServiceUri: endpoints.table
  AzureWebJobsStorage__credential: 'managedidentity'
  AzureWebJobsStorage__clientId: clientId
  AZURE_CLIENT_ID: clientId
}

func words(text string) array =>
  filter(map(split(text, [',', ' ', '\n', '\t']), each => trim(each)), each => !empty(each))

func unquoted(text string) string => replace(replace(text, '"', ''), '\'', '')

// An origin as a browser writes it: with no slash at the end, and no default port.
func browserOrigin(scheme string, authority string) string =>
  '${scheme}//${replace(replace('${authority}/', scheme == 'https:' ? ':443/' : ':80/', ''), '/', '')}'

@export()
@description('AGENTFN_CORS_ORIGINS, for the Functions host. It compares origins exactly, and takes * only on its own.')
func corsOrigins(setting string) array =>
  contains(words(unquoted(setting)), '*')
    ? ['*']
    : map(
        words(toLower(unquoted(setting))),
        each => browserOrigin(first(split(each, '//')), last(split(each, '//')))
      )
