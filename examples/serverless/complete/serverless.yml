service: complete
useDotenv: true

provider:
  name: aws
  region: eu-west-1
  environment:
    STAGE: ${sls:stage}

params:
  default:
    greeting: Hello
  prod:
    greeting: Good day

custom:
  prune:
    automatic: true
    number: 2
  hearth:
    # With the plugin, any other stage goes to AWS.
    stages: [dev, test]
    # Hearth makes nothing under `resources`, so this stands in for the table.
    references:
      Notes: notes-${sls:stage}

package:
  patterns:
    - "!**/*.md"

sandboxes:
  api:
    artifact: ./api
    description: Greets the user whom it was launched for
    minimumMemory: 512
    environment:
      GREETING: ${param:greeting}
      TABLE: !Ref Notes
    osCapabilities: []
    hooks:
      port: 9000
      ready: { timeout: 120 }
      run: { timeout: 30 }
    iam:
      executionRole:
        statements:
          - Effect: Allow
            Action: dynamodb:GetItem
            Resource: !GetAtt Notes.Arn
    observability:
      logs:
        logGroup: /complete/${sls:stage}/api
        retentionDays: 7
      metrics:
        filters:
          errors: "?ERROR ?Traceback"
    tags:
      team: ${env:TEAM, 'platform'}

resources:
  Resources:
    Notes:
      Type: AWS::DynamoDB::Table
      Properties:
        BillingMode: PAY_PER_REQUEST
        AttributeDefinitions: [{ AttributeName: user, AttributeType: S }]
        KeySchema: [{ AttributeName: user, KeyType: HASH }]
