"""The console and the API's reference page: static files that call the public API from the browser."""
