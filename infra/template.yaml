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
  ApiKeys: { Type: String, Default: "", NoEcho: true, Description: name=key pairs. }
  Streaming:
    Type: String
    AllowedValues: ["true", "false"]
    Default: "false"
    Description: Send responses as they are made, through the Lambda Web Adapter. Otherwise Mangum sends each one whole.
  OpenAiModel: { Type: String, Default: "" }
  OpenAiApiKey: { Type: String, Default: "", NoEcho: true }
  OpenAiBaseUrl: { Type: String, Default: "" }
  OwnerClaim: { Type: String, Default: "" }
  UserHeader: { Type: String, Default: "" }
  PublicUrl: { Type: String, Default: "" }
  CorsOrigins: { Type: String, Default: "" }
  RetentionDays: { Type: String, Default: "" }
  EncryptionKeys: { Type: String, Default: "", NoEcho: true }
  TelegramToken: { Type: String, Default: "", NoEcho: true }
  TelegramSecret: { Type: String, Default: "", NoEcho: true }
  TelegramUsers: { Type: String, Default: "" }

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
        AGENTFN_API_KEYS: !If [TakesKeys, !Ref ApiKeys, !Ref AWS::NoValue]
        AGENTFN_OWNER_CLAIM: !Ref OwnerClaim
        AGENTFN_USER_HEADER: !Ref UserHeader
        AGENTFN_PUBLIC_URL: !Ref PublicUrl
        AGENTFN_CORS_ORIGINS: !Ref CorsOrigins
        AGENTFN_RETENTION_DAYS: !Ref RetentionDays
        AGENTFN_ENCRYPTION_KEYS: !Ref EncryptionKeys
        AGENTFN_TELEGRAM_TOKEN: !Ref TelegramToken
        AGENTFN_TELEGRAM_SECRET: !Ref TelegramSecret
        AGENTFN_TELEGRAM_USERS: !Ref TelegramUsers
        POWERTOOLS_METRICS_NAMESPACE: agentfn
        OPENAI_MODEL: !Ref OpenAiModel
        OPENAI_API_KEY: !Ref OpenAiApiKey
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
