// The frame around the pages: logging in and out, navigation, and the loop that keeps the page fresh.
import { abandonReads, ApiError, get, send, takeWarnings } from "./api.js";
import { h, icon, patch, valueOf } from "./dom.js";
import { clock } from "./format.js";
import { field, form, input, reasonOf, toast, toasts } from "./forms.js";
import { onKeyDown, showShortcuts } from "./keyboard.js";
import { allowedSections, currentSection, loadPage, pageIsLive } from "./routes.js";
import { openSearch } from "./search.js";
import { adjust, refresh, route, state } from "./state.js";
import { button, menu, muted, notice } from "./widgets.js";

const REFRESH_MS = 2000;
/** A page that is slow to load waits this many times as long, so that watching a busy node adds little to its load. */
const REST_FACTOR = 3;
/** @type {Record<string, string>} The API words these as RabbitMQ does. */
const LOGIN_REFUSALS = {
    Not_Authorized: "The user name or the password is wrong.",
    "Not management user": "This user has no tag that allows management.",
};

const root = document.body.appendChild(h("div", {}));
const sidebar = h("aside", {}), toolbar = h("div.topbar", {}), trouble = h("div.trouble", { role: "alert" });
const main = h("main", { tabindex: -1 });
/** Each load takes the next number, and draws only if no later one has begun. */
let latestLoad = 0, timer = 0, paused = false;
/** The page on show, as its path, and when it was loaded. */
let shown = { path: "", time: 0 };

function brand() {
    return h("div.brand", {}, h("img", { src: "icon.svg", alt: "" }), "Warren");
}

/** @param {string} [message] Why the last login is over. */
function showLogin(message) {
    stopUpdates();
    state.user = null;
    shown = { path: "", time: 0 };
    document.title = "Log in · Warren";
    document.querySelectorAll("dialog").forEach(dialog => dialog.close());
    [main, trouble, toasts].forEach(element => element.replaceChildren());
    const username = input("username", { autocomplete: "username", required: true });
    root.replaceChildren(h("main.login", {}, h("section.card", {}, brand(), message && notice("warn", message), form([
        field("User name", username),
        field("Password", input("password", { type: "password", autocomplete: "current-password" })),
    ], h("button.primary.solid", {}, "Log in"), logIn))));
    username.focus();
}

/** @param {Values} credentials */
function logIn(credentials) {
    return send("POST", "login", credentials).then(enter, error => {
        throw new Error(LOGIN_REFUSALS[error.message] ?? error.message);
    });
}

/** @param {User} user */
function enter(user) {
    state.user = user;
    root.replaceChildren(h("div.frame", {},
        button("Skip to the page", () => main.focus(), "skip"), sidebar, h("div.body", {}, toolbar, trouble, main)));
    drawFrame();
    refresh();
}

function stopUpdates() {
    latestLoad++;
    clearTimeout(timer);
    abandonReads();
}

function logOut() {
    stopUpdates();
    send("POST", "logout", {}).then(() => showLogin(), error => {
        toast(`You are still logged in. ${reasonOf(error)}`, "bad");
        refresh();
    });
}

/** The system's theme holds until the user picks the other one. */
function switchTheme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (localStorage.getItem("theme") || system) === "dark" ? "light" : "dark";
    localStorage.setItem("theme", document.documentElement.className = next === system ? "" : next);
}

/** @param {Event} event */
function chooseVhost(event) {
    sessionStorage.setItem("vhost", valueOf(event));
    adjust({ page: "" });
    refresh();
}

function isLive() {
    return !paused && pageIsLive();
}

function togglePause() {
    paused = !paused;
    refresh();
}

function drawFrame() {
    const section = currentSection();
    const pulse = trouble.hasChildNodes() ? ["bad", "Retrying"] : isLive() ? ["good", "Live"] : ["warn", "Paused"];
    patch(sidebar, brand(),
        h("nav", { "aria-label": "Pages" }, allowedSections().map(({ title, target }) =>
            h("a", { href: `#/${target}`, "aria-current": target === section?.target && "page" },
                icon(target), title))),
        h("div.account", {}, h("strong", {}, state.user?.name), muted(state.user?.tags.join(", ")),
            button("Log out", logOut, "small")));
    patch(toolbar,
        h("button.finder", { onclick: () => openSearch(allowedSections()), "aria-label": "Search" },
            icon("search"), h("span", {}, "Search"), h("kbd", {}, "s")),
        state.vhosts.length > 1 && menu({ value: state.vhost, "aria-label": "Virtual host", onchange: chooseVhost },
            [["", "All virtual hosts"], ...state.vhosts]),
        h("button.quiet", { onclick: togglePause, title: "Pause or resume updates", disabled: !pageIsLive() },
            h(`span.status.${pulse[0]}`, {}, pulse[1])),
        h("button.quiet", { onclick: switchTheme, "aria-label": "Switch between light and dark" }, icon("theme")),
        h("button.quiet", { onclick: showShortcuts, "aria-label": "Keyboard shortcuts" }, "?"));
}

/** @param {string} path @param {Child} content */
function drawPage(path, content) {
    const arriving = path !== shown.path;
    shown = { path, time: Date.now() };
    patch(main, h("div.stack", { "data-key": path }, content));
    document.title = `${main.querySelector("h1")?.textContent ?? "Error"} · Warren`;
    if (arriving) {
        scrollTo(0, 0);
        main.focus({ preventScroll: true });
    }
}

/**
 * Returns whether asking again may help.
 * @param {string} path
 * @param {unknown} error
 */
function drawFailure(path, error) {
    const status = error instanceof ApiError ? error.status : 400;
    if (status >= 400 && status < 500) {
        patch(trouble);
        drawPage(path, notice("warn", status === 404 ? "Not found." : "This cannot be shown.",
            status === 404 ? "It may have been deleted." : reasonOf(error)));
        return status === 404;
    }
    if (path !== shown.path)
        patch(main);
    patch(trouble, notice("bad", reasonOf(error),
        main.hasChildNodes() && `This page shows the state at ${clock(shown.time)}. `,
        "Any other node of the cluster serves the same pages."));
    return true;
}

/** Loads all that is on show. Null if the login has ended. */
async function load() {
    /** @type {User | null} */
    const user = await get("login");
    if (!user)
        return null;
    /** @type {Vhost[]} */
    const vhosts = await get("vhosts", { columns: "name" });
    state.user &&= user;
    state.vhosts = vhosts.map(({ name }) => name);
    state.vhost = state.vhosts.find(name => name === sessionStorage.getItem("vhost")) ?? "";
    const page = await loadPage();
    // A node that is away makes each request warn of it.
    const [warning] = takeWarnings();
    return [warning && notice("warn", "Some figures are missing:", warning), page];
}

async function update() {
    const ticket = ++latestLoad, started = performance.now(), path = `/${route().target}`;
    clearTimeout(timer);
    if (!state.user)
        return;
    main.ariaBusy = path === shown.path ? null : "true";
    const [outcome] = await Promise.allSettled([load()]);
    if (ticket !== latestLoad)
        return;
    main.ariaBusy = null;
    let again = isLive(), restMs = REFRESH_MS;
    if (outcome.status === "rejected") {
        again = drawFailure(path, outcome.reason);
    } else if (outcome.value) {
        patch(trouble);
        drawPage(path, outcome.value);
        restMs = Math.max(restMs, REST_FACTOR * (performance.now() - started));
    } else {
        showLogin("Your login has ended.");
        return;
    }
    drawFrame();
    if (again && !document.hidden)
        timer = setTimeout(update, restMs);
}

document.documentElement.className = localStorage.getItem("theme") ?? "";
document.body.append(toasts);
addEventListener("refresh", update);
addEventListener("suspend", stopUpdates);
addEventListener("hashchange", update);
addEventListener("keydown", onKeyDown);
document.addEventListener("visibilitychange", () => (isLive() || trouble.hasChildNodes()) && update());
get("login").then(user => user ? enter(user) : showLogin(), error => showLogin(reasonOf(error)));
