// Shows the page that the address names.

import { learnTime } from "./api/calls.js";
import { forgetToken, savedToken, takeTokenFromAddress } from "./api/token.js";
import { BAD_REQUEST, FORBIDDEN, isRefusal, NOT_FOUND, UNAUTHORIZED } from "./api/transport.js";
import { cardPage } from "./card/page.js";
import { eventsPage } from "./events/page.js";
import { fleetPage } from "./fleet/page.js";
import { gpusPage } from "./gpus/page.js";
import { jobPage } from "./jobs/job.js";
import { jobsPage } from "./jobs/page.js";
import { userPage } from "./jobs/user.js";
import { nodePage } from "./node/page.js";
import { fill, html, required } from "./parts/dom.js";
import { sentence } from "./parts/format.js";
import { empty } from "./parts/widgets.js";
import { keepLoading, stopLoading } from "./refresher.js";
import { reportsPage } from "./reports/page.js";
import { searchBox } from "./search.js";
import { signIn } from "./sign-in.js";
import { address, currentView, isAboutOne, pageAddress } from "./view.js";

/** @import {Page, View} from "./view.js" */

const TABS = [
  { label: "Fleet", page: undefined, make: fleetPage },
  { label: "GPUs", page: "gpus", make: gpusPage },
  { label: "Jobs", page: "jobs", make: jobsPage },
  { label: "Reports", page: "reports", make: reportsPage },
  { label: "Events", page: "events", make: eventsPage },
];

const [main, signOut] = [required("main"), required("#sign-out")];
const search = searchBox(main);
/** @type {{key: string, page: Page} | undefined} */
let shown;

/** @param {View} view */
const tabOf = (view) => TABS.find(({ page }) => page === view.page) ?? TABS[0];

/** @param {View} view */
function pageFor(view) {
  if (view.card) return cardPage(view.card);
  if (view.node) return nodePage(view.node);
  if (view.job) return jobPage(view.job);
  if (view.user) return userPage(view.user);
  return tabOf(view).make();
}

function showView() {
  takeTokenFromAddress();
  const view = currentView();
  // A page stays while only its settings change, and so does the keyboard's place in it.
  const key = pageAddress(view);
  if (shown?.key !== key) {
    stopLoading();
    search.clear();
    shown = { key, page: pageFor(view) };
    document.title = `${shown.page.title} · gpuinv`;
    main.replaceChildren(empty("Loading…"));
    main.focus();
    scrollTo(0, 0);
  }
  const { page } = shown;
  showTabs(view);
  signOut.hidden = savedToken() === null;
  search.adopt(view);
  page.adopt?.(view);
  main.ariaBusy = "true";
  keepLoading((signal) => load(page, view, signal));
}

/**
 * @param {Page} page
 * @param {View} view
 * @param {AbortSignal} signal
 */
async function load(page, view, signal) {
  const reveal = () => {
    if (signal.aborted) return;
    search.clear();
    if (!page.element.isConnected) main.replaceChildren(page.element);
    main.ariaBusy = null;
  };
  try {
    await learnTime(signal);
    await page.load(view, signal, reveal);
    reveal();
  } catch (error) {
    signal.throwIfAborted();
    if (isRefusal(error, BAD_REQUEST) && view.where && !isAboutOne(view))
      await search.lookUp(view.where, error.message, signal);
    else if (isRefusal(error, NOT_FOUND, BAD_REQUEST))
      main.replaceChildren(empty(`Not found: ${error.message}`));
    else if (!isRefusal(error, UNAUTHORIZED, FORBIDDEN)) throw error;
    else askForToken(savedToken() === null ? "" : sentence(error.message));
    // After any other failure the page stays dimmed, since it may still answer the view before this one.
    if (!signal.aborted) main.ariaBusy = null;
  }
}

/** @param {View} view */
function showTabs(view) {
  const current = isAboutOne(view) ? undefined : tabOf(view);
  const links = TABS.map((tab) => {
    // Jobs have other fields, so a filter goes neither to their page nor from it.
    const where = (tab.page === "jobs") === (view.page === "jobs") ? view.where : undefined;
    const href = address({ page: tab.page, where });
    return html("a", { href, "aria-current": tab === current && "page" }, tab.label);
  });
  fill(required("nav"), links);
}

/** @param {string} refusal */
function askForToken(refusal) {
  forgetToken();
  stopLoading();
  shown = undefined;
  main.ariaBusy = null;
  search.remove();
  signOut.hidden = true;
  document.title = "Sign in · gpuinv";
  main.replaceChildren(signIn(refusal, showView));
  main.querySelector("input")?.focus();
}

signOut.addEventListener("click", () => askForToken(""));
addEventListener("hashchange", showView);
addEventListener("keydown", (event) => {
  const box = document.querySelector("#search input");
  if (event.key !== "/" || !(box instanceof HTMLElement) || event.target === box) return;
  event.preventDefault();
  box.focus();
});
showView();
