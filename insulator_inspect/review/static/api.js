// Requests to the server. The page's path is the server's token, so every relative URL carries it.

// Identifies this page load, so that the server can tell a conflict with another tab from a change of mind.
export const CLIENT_ID = crypto.randomUUID();
const TOKEN_BYTES = 16;

/** The response of `api/report`, once `loadReport` has resolved. */
export let report;

/** Compute the token of a restarted server, as `Credentials.token` does in security.py. */
async function renewToken(nonce) {
  const encoder = new TextEncoder(), algorithm = { name: "HMAC", hash: "SHA-256" };
  const key = await crypto.subtle.importKey("raw", encoder.encode(report.renewal_key), algorithm, false, ["sign"]);
  const signature = await crypto.subtle.sign("HMAC", key, encoder.encode(`${location.port} ${nonce}`));
  history.replaceState(null, "", `/${new Uint8Array(signature, 0, TOKEN_BYTES).toHex()}/${location.hash}`);
}

async function sendRequest(url, options) {
  try {
    return await fetch(url, options);
  } catch (error) {
    throw new Error(`The server does not answer. Start insulator-review again, on port ${location.port}.`, { cause: error });
  }
}

/** Fetch `url`, and throw an Error with the server's message unless it succeeds. */
export async function fetchResponse(url, options) {
  let response = await sendRequest(url, options);
  if (response.headers.has("X-Nonce") && report) {
    await renewToken(response.headers.get("X-Nonce"));
    response = await sendRequest(url, options);
  }
  if (response.ok) return response;
  if (response.headers.has("X-Nonce")) throw new Error("Another review runs on this port. Open the address that insulator-review printed.");
  const body = await response.json().catch(() => ({ error: `The server failed with status ${response.status}.` }));
  throw Object.assign(new Error(body.error), { status: response.status });
}

export const fetchJson = async (url, options) => (await fetchResponse(url, options)).json();
export const fetchQuery = (name, parameters) => fetchJson(`api/${name}?${new URLSearchParams(parameters)}`);
export const fetchImage = imageKey => fetchJson(`api/images/${imageKey}`);
export const getBoxUrl = (imageKey, boxId) => `api/images/${imageKey}/boxes/${boxId}`;

/** The coordinates are in the URL so that the browser does not reuse the crop of a box that has moved. */
export const getCropUrl = (observation, view) =>
  `${getBoxUrl(observation.image_key, observation.box_id)}/crop?box=${observation.xyxy}${view ? `&view=${view}` : ""}`;

export async function loadReport() {
  report = await fetchJson("api/report");
}

/** Resolves once the operation is on disk. `revision` is that of the data which the reviewer saw. */
export function postOperation(operation, revision) {
  const body = JSON.stringify({ client_id: CLIENT_ID, revision, operation });
  // With keepalive, a comment that is saved as the tab closes still arrives.
  return fetchJson("api/operations", { method: "POST", headers: { "Content-Type": "application/json" }, body, keepalive: true });
}
