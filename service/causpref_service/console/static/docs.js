// The document's examples come from the live model only for a caller with a key. Swagger UI keeps the body of
// an operation that was tried, so on a new key the whole reference is made again.

function show(scheme, key) {
  const holder = document.createElement("div");
  document.getElementById("reference").replaceChildren(holder);

  const authorize = (proceed) => (given) => {
    const [[itsScheme, { value }]] = Object.entries(given);
    return value === key ? proceed(given) : show(itsScheme, value);
  };

  const reference = SwaggerUIBundle({
    url: "openapi.json",
    domNode: holder,
    deepLinking: true,
    defaultModelsExpandDepth: 0,
    validatorUrl: null, // the default sends the document's address to a public service
    plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize } } } })],
    requestInterceptor(request) {
      if (request.loadSpec && key) request.headers["X-API-Key"] = key;
      return request;
    },
    onComplete: () => key && reference.preauthorizeApiKey(scheme, key),
  });
}

show(null, null);
