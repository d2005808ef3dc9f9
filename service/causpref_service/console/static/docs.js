// The document's examples come from the live model only for a caller with a key, so it is read again with one.
let key = null;

const reference = SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  validatorUrl: null, // the default sends the document's address to a public service
  plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize } } } })],
  requestInterceptor(request) {
    if (request.loadSpec && key) request.headers["X-API-Key"] = key;
    return request;
  },
});

function authorize(proceed) {
  return (given) => {
    const result = proceed(given);
    key = Object.values(given)[0]?.value;
    reference.specActions.download("openapi.json");
    return result;
  };
}
