// The function app, and what it needs in its resource group.

import { corsOrigins, storeSettings } from 'settings.bicep'

param location string
param tags object
param settings object
@secure()
param secrets object
param azureOpenAiAccount string
param azureOpenAiModel string
param scale object

var suffix = uniqueString(resourceGroup().id)
// The name of both the table and the queue.
var store = 'threads'
var storageRoles = [
  'b7e6dc6d-f1e8-4753-8033-0f276bb0955b' // Storage Blob Data Owner: the host's package, keys and timer lock
  '974c5e8b-45b9-4653-ba55-5f855dd0fb88' // Storage Queue Data Contributor
  '0a9a7e1f-b9d0-4cc4-a60d-0319b160aaa3' // Storage Table Data Contributor
]
var metricsPublisher = '3913510d-42f4-4e42-8a64-420c390055eb'
// ARM reads a module's scope even when its condition is false.
var openAiPath = split(empty(azureOpenAiAccount) ? resourceGroup().id : azureOpenAiAccount, '/')

resource identity 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: 'id-${suffix}'
  location: location
  tags: tags
}

resource storage 'Microsoft.Storage/storageAccounts@2023-01-01' = {
  name: 'st${suffix}'
  location: location
  tags: tags
  kind: 'StorageV2'
  sku: { name: 'Standard_LRS' }
  properties: {
    allowSharedKeyAccess: false
    allowBlobPublicAccess: false
    defaultToOAuthAuthentication: true
    minimumTlsVersion: 'TLS1_2'
    supportsHttpsTrafficOnly: true
  }

  resource blobs 'blobServices' = {
    name: 'default'
    resource packages 'containers' = { name: 'packages' }
  }

  resource tables 'tableServices' = {
    name: 'default'
    resource table 'tables' = { name: store }
  }

  resource queues 'queueServices' = {
    name: 'default'
    resource queue 'queues' = { name: store }
  }
}

resource storageAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for role in storageRoles: {
    name: guid(storage.id, identity.id, role)
    scope: storage
    properties: {
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', role)
      principalId: identity.properties.principalId
      principalType: 'ServicePrincipal'
    }
  }
]

resource logs 'Microsoft.OperationalInsights/workspaces@2022-10-01' = {
  name: 'log-${suffix}'
  location: location
  tags: tags
  properties: { sku: { name: 'PerGB2018' }, retentionInDays: 30 }
}

resource insights 'Microsoft.Insights/components@2020-02-02' = {
  name: 'appi-${suffix}'
  location: location
  tags: tags
  kind: 'web'
  properties: { Application_Type: 'web', WorkspaceResourceId: logs.id, DisableLocalAuth: true }
}

resource insightsAccess 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  name: guid(insights.id, identity.id, metricsPublisher)
  scope: insights
  properties: {
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', metricsPublisher)
    principalId: identity.properties.principalId
    principalType: 'ServicePrincipal'
  }
}

module vault 'vault.bicep' = {
  name: 'vault'
  params: {
    name: 'kv-${suffix}'
    location: location
    tags: tags
    principalId: identity.properties.principalId
    names: map(items(secrets), each => each.key)
    values: secrets
  }
}

module openAi 'openai.bicep' = if (!empty(azureOpenAiAccount)) {
  name: 'openai-${suffix}'
  scope: resourceGroup(openAiPath[2], openAiPath[4])
  params: { name: last(openAiPath), principalId: identity.properties.principalId }
}

resource plan 'Microsoft.Web/serverfarms@2023-12-01' = {
  name: 'plan-${suffix}'
  location: location
  tags: tags
  kind: 'functionapp'
  sku: { tier: 'FlexConsumption', name: 'FC1' }
  properties: { reserved: true }
}

var appSettings = union(
  settings,
  toObject(vault.outputs.references, each => each.name, each => each.value),
  storeSettings(store, storage.properties.primaryEndpoints, identity.properties.clientId),
  empty(azureOpenAiAccount)
    ? {}
    : { AZURE_OPENAI_ENDPOINT: openAi.outputs.endpoint, AZURE_OPENAI_MODEL: azureOpenAiModel },
  {
    APPLICATIONINSIGHTS_CONNECTION_STRING: insights.properties.ConnectionString
    APPLICATIONINSIGHTS_AUTHENTICATION_STRING: 'ClientId=${identity.properties.clientId};Authorization=AAD'
    // With this set, pip writes bytecode that is checked by hash, and so survives a zip file's coarse timestamps.
    SOURCE_DATE_EPOCH: '315532800'
  }
)

resource site 'Microsoft.Web/sites@2023-12-01' = {
  name: 'func-${suffix}'
  location: location
  tags: union(tags, { 'azd-service-name': 'agents' })
  kind: 'functionapp,linux'
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${identity.id}': {} } }
  dependsOn: [storageAccess, insightsAccess, storage::tables::table, storage::queues::queue]
  properties: {
    serverFarmId: plan.id
    httpsOnly: true
    keyVaultReferenceIdentity: identity.id
    siteConfig: {
      minTlsVersion: '1.2'
      // The host answers a browser's preflight itself, so the app's own setting is not enough.
      cors: { allowedOrigins: corsOrigins(settings.?AGENTFN_CORS_ORIGINS ?? ''), supportCredentials: false }
      appSettings: map(items(appSettings), each => { name: each.key, value: each.value })
    }
    functionAppConfig: {
      runtime: { name: 'python', version: '3.13' }
      scaleAndConcurrency: scale
      deployment: {
        storage: {
          type: 'blobContainer'
          value: '${storage.properties.primaryEndpoints.blob}${storage::blobs::packages.name}'
          authentication: { type: 'UserAssignedIdentity', userAssignedIdentityResourceId: identity.id }
        }
      }
    }
  }
}

output url string = 'https://${site.properties.defaultHostName}'
output storageAccount string = storage.name
