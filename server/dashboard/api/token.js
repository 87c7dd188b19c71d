// The token lasts as long as the browser's tab.

const KEY = "gpuinv.token";

export const savedToken = () => sessionStorage.getItem(KEY);

/** @param {string} token */
export function saveToken(token) {
  // A header takes only ASCII, and what is no token is the server's to refuse.
  sessionStorage.setItem(KEY, encodeURIComponent(token.trim()));
}

export const forgetToken = () => sessionStorage.removeItem(KEY);

/** Keeps a link's token, and takes it out of the address bar, so that the address can be shared. */
export function takeTokenFromAddress() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const token = parameters.get("token");
  if (token === null) return;
  // Over plain HTTP from another machine, it would cross the network in the clear.
  if (isSecureContext) saveToken(token);
  parameters.delete("token");
  history.replaceState(null, "", parameters.size ? `#${parameters}` : location.pathname);
}
