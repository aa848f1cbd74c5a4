"""Every message type, declared once with its contents, release rule and validation."""
