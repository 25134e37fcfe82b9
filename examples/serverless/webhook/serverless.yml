service: webhook

provider:
  name: aws

sandboxes:
  worker:
    artifact: ./worker
    minimumMemory: 512
    hooks:
      run: { timeout: 30 }
