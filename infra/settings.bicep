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
