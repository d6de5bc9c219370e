// Asks for the token once the server wants one. It is kept in memory only.

let token = "";

const isLocked = () => !byId("sign-in").hidden;

/** Without a token there is no header, so that a proxy's own Basic authentication still works. */
function authorization() {
  // A header's characters are bytes.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token));
  return token ? { authorization: `Bearer ${bytes}` } : {};
}

function askForToken() {
  show(byId("refusal"), token && "That token is wrong.");
  token = "";
  document.querySelector("dialog").close();
  byId("sign-in").hidden = false;
  byId("token").focus();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  byId("token").value = "";
  dispatchEvent(new Event("token"));
};
