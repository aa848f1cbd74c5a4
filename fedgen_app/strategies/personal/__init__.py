"""The server side of personalisation, which follows the global rounds."""
