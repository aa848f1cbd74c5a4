"""This package is the server side of personalisation, which follows the global rounds."""
