// Shows the page that the address names.

import { forgetToken, savedToken, takeTokenFromAddress } from "./api/token.js";
import { BAD_REQUEST, FORBIDDEN, isRefusal, NOT_FOUND, UNAUTHORIZED } from "./api/transport.js";
import { cardPage } from "./card/page.js";
import { eventsPage } from "./events/page.js";
import { fleetPage } from "./fleet/page.js";
import { nodePage } from "./node/page.js";
import { fill, html, required } from "./parts/dom.js";
import { sentence } from "./parts/format.js";
import { empty } from "./parts/widgets.js";
import { keepLoading, stopLoading } from "./refresher.js";
import { signIn } from "./sign-in.js";
import { address, currentView } from "./view.js";

/** @import {Page, View} from "./view.js" */

const [main, signOut] = [required("main"), required("#sign-out")];
/** @type {{key: string, page: Page} | undefined} */
let shown;

/** @param {View} view */
function pageFor({ page, node, card }) {
  if (card) return cardPage(card);
  if (node) return nodePage(node);
  return page === "events" ? eventsPage() : fleetPage();
}

function showView() {
  takeTokenFromAddress();
  const view = currentView();
  // A page stays while only its settings change, and so does the keyboard's place in it.
  const key = address({ page: view.page, node: view.node, card: view.card });
  if (shown?.key !== key) {
    stopLoading();
    shown = { key, page: pageFor(view) };
    document.title = `${shown.page.title} · gpuinv`;
    main.replaceChildren(empty("Loading…"));
    main.focus();
    scrollTo(0, 0);
  }
  const { page } = shown;
  showTabs(view);
  signOut.hidden = savedToken() === null;
  page.adopt?.(view);
  keepLoading((signal) => load(page, view, signal));
}

/**
 * @param {Page} page
 * @param {View} view
 * @param {AbortSignal} signal
 */
async function load(page, view, signal) {
  try {
    await page.load(view, signal);
    if (!page.element.isConnected && !signal.aborted) main.replaceChildren(page.element);
  } catch (error) {
    signal.throwIfAborted();
    if (isRefusal(error, NOT_FOUND, BAD_REQUEST))
      main.replaceChildren(empty(`Not found: ${error.message}`));
    else if (!isRefusal(error, UNAUTHORIZED, FORBIDDEN)) throw error;
    else askForToken(savedToken() === null ? "" : sentence(error.message));
  }
}

/** @param {View} view */
function showTabs({ page, node, card, where }) {
  const current = node || card ? "" : page === "events" ? "Events" : "Fleet";
  /** @type {(name: string, view: View) => Element} */
  const tab = (name, view) =>
    html("a", { href: address(view), "aria-current": name === current && "page" }, name);
  fill(required("nav"), tab("Fleet", { where }), tab("Events", { page: "events", where }));
}

/** @param {string} refusal */
function askForToken(refusal) {
  forgetToken();
  stopLoading();
  shown = undefined;
  signOut.hidden = true;
  document.title = "Sign in · gpuinv";
  main.replaceChildren(signIn(refusal, showView));
  main.querySelector("input")?.focus();
}

signOut.addEventListener("click", () => askForToken(""));
addEventListener("hashchange", showView);
addEventListener("keydown", (event) => {
  const filter = main.querySelector("input");
  if (event.key !== "/" || !filter || event.target === filter) return;
  event.preventDefault();
  filter.focus();
});
showView();
