"""Getting from files to a config that reads them rightly."""
