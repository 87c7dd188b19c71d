// Asks for a token.

import { saveToken } from "./api/token.js";
import { html } from "./parts/dom.js";

/**
 * @param {string} refusal Why the last token would not do, if there was one.
 * @param {() => void} signedIn
 */
export function signIn(refusal, signedIn) {
  const heading = html("h1", {}, "Sign in");
  if (!isSecureContext) {
    const secure = location.href.replace(/^http:/, "https:");
    const why = "Without TLS, your token would cross the network in the clear. Go to ";
    const link = html("a", { href: secure }, secure);
    return html("section", { class: "panel sign-in" }, heading, html("p", {}, why, link));
  }
  const input = html("input", { type: "password", required: true, autocomplete: "off" });
  const form = html(
    "form",
    { class: "panel sign-in" },
    heading,
    html("p", {}, "The dashboard needs a reader token. An administrator makes one with:"),
    html("pre", {}, "gpuinv token create --role reader"),
    html("label", {}, "Token", input),
    html("p", { class: "complaint", role: "alert" }, refusal),
    html("button", { class: "primary" }, "Sign in"),
    html("p", { class: "quiet" }, "It is kept until you close this tab."),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    saveToken(input.value);
    signedIn();
  });
  return form;
}
