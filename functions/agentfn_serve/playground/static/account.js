// Signing in, whenever the server asks for it, signing out, and acting as someone on an open server.
// It fires "signedin" and "signout" on the window.

import { call, caller, credentials, forgetAll, keepCredentials } from "./api.js";
import { byId, say, toast } from "./dom.js";

const [dialog, token, user, problem] = ["sign-in", "token", "user", "sign-in-error"].map(byId);

/** Learns who the caller is. If that has changed, the page starts anew, so that nothing of the last one's stays. */
export async function identify() {
  showAccount(); // A caller whom the app refuses must still be able to become another.
  const found = await call("/playground/caller");
  if (caller.id && caller.id !== found.id) {
    restart();
    return new Promise(() => {});
  }
  Object.assign(caller, found);
  showAccount();
}

function showAccount() {
  byId("account").hidden = !credentials.token;
  byId("account-name").textContent = [caller.name, credentials.user].filter(Boolean).join(" for ") || "Signed in";
}

function restart() {
  document.body.hidden = true;
  history.replaceState(null, "", location.pathname);
  location.reload();
}

byId("act-as").hidden = !document.documentElement.dataset.open;
byId("person").value = credentials.user ?? "";

addEventListener("unauthenticated", ({ detail }) => {
  if (dialog.open) return;
  say(problem, credentials.token ? detail : null);
  user.value = credentials.user ?? "";
  dialog.showModal();
});

dialog.addEventListener("cancel", (event) => event.preventDefault());

dialog.addEventListener("submit", async (event) => {
  event.preventDefault();
  credentials.token = token.value.trim().replace(/^bearer\s+/i, "");
  credentials.user = user.value.trim();
  try {
    await call("/playground/caller");
  } catch (error) {
    return say(problem, error.message);
  }
  keepCredentials();
  token.value = "";
  dialog.close();
  dispatchEvent(new Event("signedin"));
});

byId("sign-out").addEventListener("click", () => {
  dispatchEvent(new Event("signout"));
  forgetAll();
  restart();
});

byId("act-as").addEventListener("submit", async (event) => {
  event.preventDefault();
  const before = credentials.user;
  credentials.user = byId("person").value.trim();
  try {
    await call("/playground/caller");
  } catch (error) {
    credentials.user = before;
    return toast(error.message);
  }
  keepCredentials();
  restart();
});

// A browser may keep the page for Back despite its `no-store`, with all that it showed and knew before a Sign out.
addEventListener("pagehide", ({ persisted }) => persisted && (document.body.hidden = true));
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
