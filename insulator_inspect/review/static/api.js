// Requests to the server.

// Identifies this page load, so that the server can tell a conflict with another tab from a change of mind.
const CLIENT_ID = crypto.randomUUID();

/** Fetch `url`, and throw an Error with the server's message unless it succeeds. */
export async function fetchResponse(url, options) {
  let response;
  try {
    response = await fetch(url, options);
  } catch (error) {
    throw new Error("The server does not answer. Start insulator-review again.", { cause: error });
  }
  if (response.ok) return response;
  const body = await response.json().catch(() => ({ error: `The server failed with status ${response.status}.` }));
  throw Object.assign(new Error(body.error), { status: response.status });
}

export const fetchJson = async (url, options) => (await fetchResponse(url, options)).json();

export const getBoxUrl = (imageKey, boxId) => `api/images/${imageKey}/boxes/${boxId}`;

/** Resolves once the operation is on disk. `revision` is that of the image that the page displays. */
export function postOperation(operation, revision) {
  const body = JSON.stringify({ client_id: CLIENT_ID, revision, operation });
  // With keepalive, a comment that is saved as the tab closes still arrives.
  return fetchJson("api/operations", { method: "POST", headers: { "Content-Type": "application/json" }, body, keepalive: true });
}
