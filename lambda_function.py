"""What AWS Lambda runs, as `lambda_function.handler`. The agents are in agent_app.py."""

from agentfn import load_environment
from agentfn_serve.aws import lambda_handler

load_environment()  # Before the app is imported, so that its code finds the secrets in os.environ.

from agent_app import host  # noqa: E402

handler = lambda_handler(host)
