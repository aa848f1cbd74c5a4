"""Every message type is declared once, with its contents, release rule and validation."""
