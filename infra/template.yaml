AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: agentfn on Lambda. Run `uv run infra/bundle.py` before each `sam deploy`.

Parameters:
  Authentication:
    Type: String
    AllowedValues: [tokens, keys, both, own]
    Description: >-
      How callers prove who they are. tokens: OIDC, which needs Issuers and Audience. keys: ApiKeys.
      own: Host(authenticate=...), or only Telegram.
  Issuers: { Type: String, Default: "" }
  Audience: { Type: String, Default: "" }
  Scopes:
    Type: String
    Default: Agents.Use,Agents.Call
    AllowedPattern: '.*\w.*'
    Description: A token needs one of these scopes or roles. `none` admits every token for the audience.
  # Each secret goes into the JSON of the resource Secret, so it may hold no double quote, backslash or line break.
  ApiKeys: { Type: String, Default: "", NoEcho: true, AllowedPattern: '[ !#-\[\]-~]*', Description: name=key pairs. }
  Streaming:
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
    Description: Send responses as they are made, through the Lambda Web Adapter. Otherwise Mangum sends each one whole.
  OpenAiModel: { Type: String, Default: "" }
  OpenAiApiKey: { Type: String, Default: "", NoEcho: true, AllowedPattern: '[ !#-\[\]-~]*' }
  OpenAiBaseUrl: { Type: String, Default: "" }
  OwnerClaim: { Type: String, Default: "" }
  UserHeader: { Type: String, Default: "" }
  PublicUrl: { Type: String, Default: "" }
  CorsOrigins: { Type: String, Default: "" }
  ModelSeconds: { Type: String, Default: "" }
  Usage: { Type: String, Default: "" }
  RetentionDays: { Type: String, Default: "" }
  PushHosts: { Type: String, Default: "" }
  EncryptionKeys: { Type: String, Default: "", NoEcho: true, AllowedPattern: '[ !#-\[\]-~]*' }
  TelegramToken: { Type: String, Default: "", NoEcho: true, AllowedPattern: '[ !#-\[\]-~]*' }
  TelegramSecret: { Type: String, Default: "", NoEcho: true, AllowedPattern: '[ !#-\[\]-~]*' }
  TelegramUsers: { Type: String, Default: "" }
  OwnSecret:
    Type: String
    Default: ""
    AllowedPattern: (arn:[\w-]+:secretsmanager:[^\s,]+)?
    Description: The whole ARN of a secret of yours in Secrets Manager. It is a JSON object of variables for your code.
  OwnSecretRevision:
    Type: String
    Default: ""
    Description: Any text. Change it after you change your own secret, so that every instance starts again and reads it.

Rules:
  Tokens:
    RuleCondition: !Contains [[tokens, both], !Ref Authentication]
    Assertions:
      - Assert: !Not [!Equals [!Ref Issuers, ""]]
        AssertDescription: Tokens need Issuers.
      - Assert: !Not [!Equals [!Ref Audience, ""]]
        AssertDescription: Tokens need Audience.
  Keys:
    RuleCondition: !Contains [[keys, both], !Ref Authentication]
    Assertions:
      - Assert: !Not [!Equals [!Ref ApiKeys, ""]]
        AssertDescription: Keys need ApiKeys.

Conditions:
  TakesTokens: !Or [!Equals [!Ref Authentication, tokens], !Equals [!Ref Authentication, both]]
  TakesKeys: !Or [!Equals [!Ref Authentication, keys], !Equals [!Ref Authentication, both]]
  HasBaseUrl: !Not [!Equals [!Ref OpenAiBaseUrl, ""]]
  HasOwnSecret: !Not [!Equals [!Ref OwnSecret, ""]]
  Streams: !Equals [!Ref Streaming, "true"]

Globals:
  Function:
    CodeUri: ../dist/lambda
    Runtime: python3.13
    Architectures: [arm64]
    MemorySize: 1024
    Timeout: 900
    Environment:
      Variables:
        AGENTFN_STORE: !Sub dynamodb:${Table}
        AGENTFN_TURN_SECONDS: "880"
        AGENTFN_ISSUERS: !If [TakesTokens, !Ref Issuers, !Ref AWS::NoValue]
        AGENTFN_AUDIENCE: !If [TakesTokens, !Ref Audience, !Ref AWS::NoValue]
        AGENTFN_SCOPES: !If [TakesTokens, !Ref Scopes, !Ref AWS::NoValue]
        AGENTFN_AWS_SECRETS: !Sub ${Secret},${OwnSecret}
        SECRETS_REVISION: !GetAtt SecretsRevision.Id
        AGENTFN_OWNER_CLAIM: !Ref OwnerClaim
        AGENTFN_USER_HEADER: !Ref UserHeader
        AGENTFN_PUBLIC_URL: !Ref PublicUrl
        AGENTFN_CORS_ORIGINS: !Ref CorsOrigins
        AGENTFN_MODEL_SECONDS: !Ref ModelSeconds
        AGENTFN_USAGE: !Ref Usage
        AGENTFN_PUSH_HOSTS: !Ref PushHosts
        AGENTFN_RETENTION_DAYS: !Ref RetentionDays
        AGENTFN_TELEGRAM_USERS: !Ref TelegramUsers
        POWERTOOLS_METRICS_NAMESPACE: agentfn
        OPENAI_MODEL: !Ref OpenAiModel
        OPENAI_BASE_URL: !If [HasBaseUrl, !Ref OpenAiBaseUrl, !Ref AWS::NoValue]

Resources:
  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions: [{ AttributeName: pk, AttributeType: S }, { AttributeName: sk, AttributeType: S }]
      KeySchema: [{ AttributeName: pk, KeyType: HASH }, { AttributeName: sk, KeyType: RANGE }]
      PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true }

  Queue:
    Type: AWS::SQS::Queue
    Properties:
      # agentfn finds the queue by the table's name.
      QueueName: !Ref Table
      # Six times the worker's timeout, as Lambda advises. The schedule queues a stalled turn again much sooner.
      VisibilityTimeout: 5400
      SqsManagedSseEnabled: true
      RedrivePolicy: { deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 5 }

  DeadLetters:
    Type: AWS::SQS::Queue
    Properties: { MessageRetentionPeriod: 1209600, SqsManagedSseEnabled: true }

  Secret:
    Type: AWS::SecretsManager::Secret
    Properties:
      Description: Written by the stack. To change a value, change its parameter.
      SecretString: !Sub
        - |
          {
            "AGENTFN_API_KEYS": "${Keys}",
            "AGENTFN_ENCRYPTION_KEYS": "${EncryptionKeys}",
            "AGENTFN_TELEGRAM_TOKEN": "${TelegramToken}",
            "AGENTFN_TELEGRAM_SECRET": "${TelegramSecret}",
            "OPENAI_API_KEY": "${OpenAiApiKey}"
          }
        - Keys: !If [TakesKeys, !Ref ApiKeys, ""]

  # An instance reads its secrets once, so a withdrawn key would go on working for hours. This gets a new id whenever a
  # secret changes. The id is one of the functions' variables, and Lambda replaces every instance when those change.
  SecretsRevision:
    Type: AWS::CloudFormation::CustomResource
    DependsOn: Secret
    Properties:
      ServiceToken: !GetAtt NewRevision.Arn
      ServiceTimeout: 120
      Watched:
        - !Ref ApiKeys
        - !Ref EncryptionKeys
        - !Ref TelegramToken
        - !Ref TelegramSecret
        - !Ref OpenAiApiKey
        - !Ref OwnSecretRevision

  NewRevision:
    Type: AWS::Lambda::Function
    Properties:
      Role: !GetAtt NewRevisionRole.Arn
      Runtime: python3.13
      Handler: index.handler
      Timeout: 30
      Code:
        ZipFile: |
          import json
          import urllib.request

          def handler(event, context):
              answer = {name: event[name] for name in ("StackId", "RequestId", "LogicalResourceId")}
              answer |= {"Status": "SUCCESS", "PhysicalResourceId": "revision", "Data": {"Id": event["RequestId"]}}
              body, headers = json.dumps(answer).encode(), {"Content-Type": ""}
              urllib.request.urlopen(urllib.request.Request(event["ResponseURL"], body, headers, method="PUT")).close()

  # It may do nothing, not even write a log.
  NewRevisionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }]

  Web:
    Type: AWS::Serverless::Function
    Properties:
      Role: !GetAtt WebRole.Arn
      LoggingConfig: { LogGroup: !Ref Logs }
      Handler: !If [Streams, run.sh, lambda_function.handler]
      Layers:
        - !If
          - Streams
          - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:753240598075:layer:LambdaAdapterLayerArm64:28
          - !Ref AWS::NoValue
      Environment:
        Variables:
          AWS_LAMBDA_EXEC_WRAPPER: !If [Streams, /opt/bootstrap, !Ref AWS::NoValue]
          AWS_LWA_INVOKE_MODE: !If [Streams, response_stream, !Ref AWS::NoValue]
          AWS_LWA_PORT: !If [Streams, "8080", !Ref AWS::NoValue]
          AWS_LWA_READINESS_CHECK_PATH: !If [Streams, /health, !Ref AWS::NoValue]
      FunctionUrlConfig:
        # agentfn authenticates every caller itself, and its clients cannot sign requests for IAM.
        AuthType: NONE
        InvokeMode: !If [Streams, RESPONSE_STREAM, BUFFERED]

  # Apart from Web, so that events never pass through the Web Adapter, and no public route can pose as one.
  Worker:
    Type: AWS::Serverless::Function
    Properties:
      Role: !GetAtt WorkerRole.Arn
      LoggingConfig: { LogGroup: !Ref Logs }
      Handler: lambda_function.handler
      # A turn that must wait goes back on the queue, and Lambda would drop it the 16th time.
      RecursiveLoop: Allow
      EventInvokeConfig: { MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60 }
      Events:
        Turns:
          Type: SQS
          Properties: { Queue: !GetAtt Queue.Arn, BatchSize: 10, FunctionResponseTypes: [ReportBatchItemFailures] }
        Timer:
          Type: Schedule
          Properties: { Schedule: rate(1 minute) }

  Logs:
    Type: AWS::Logs::LogGroup
    Properties: { RetentionInDays: 30 }

  # What both functions may do. Add here what your tools need.
  TurnPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A transaction needs the rights of its parts.
          - Effect: Allow
            Action: [dynamodb:Query, dynamodb:PutItem, dynamodb:DeleteItem]
            Resource: !GetAtt Table.Arn
          - Effect: Allow
            Action: [sqs:GetQueueUrl, sqs:SendMessage]
            Resource: !GetAtt Queue.Arn
          - Effect: Allow
            Action: [secretsmanager:GetSecretValue]
            Resource: [!Ref Secret, !If [HasOwnSecret, !Ref OwnSecret, !Ref AWS::NoValue]]
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn

  WebRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }]
      ManagedPolicyArns: [!Ref TurnPolicy]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Action: sts:AssumeRole, Principal: { Service: lambda.amazonaws.com } }]
      ManagedPolicyArns: [!Ref TurnPolicy]
      Policies:
        - PolicyName: worker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [dynamodb:Scan]
                Resource: !GetAtt Table.Arn
              # Lambda polls the queue in this role.
              - Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt Queue.Arn

Outputs:
  Url:
    Value: !GetAtt WebUrl.FunctionUrl
  Store:
    Description: AGENTFN_STORE, for `agentfn doctor`, `export` and `erase`.
    Value: !Sub dynamodb:${Table}
  Secrets:
    Description: AGENTFN_AWS_SECRETS, which gives those commands the encryption keys.
    Value: !Sub ${Secret},${OwnSecret}
