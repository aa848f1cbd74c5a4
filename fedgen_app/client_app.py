"""Define Flower's ClientApp. One message carries the requests for all of a node's clients."""

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedgen_app.node.dispatch import list_clients, serve

app = ClientApp()


@app.query("clients")
def clients(message: Message, context: Context) -> Message:
    return Message(list_clients(message.content, context), reply_to=message)


@app.query()
@app.train()
@app.evaluate()
def handle(message: Message, context: Context) -> Message:
    return Message(serve(message.content, context), reply_to=message)
