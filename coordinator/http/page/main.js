// The dashboard's entry point. It signs in, chooses a view, and refreshes it.

import { BuildView } from "./build.js";
import { byId } from "./elements.js";
import { Overview } from "./overview.js";

const REFRESH_MILLISECONDS = 1000;
const UNAUTHORISED = 401;

let visit = new AbortController();

function show(section, trouble = "") {
  for (const id of ["sign-in", "overview", "build"]) byId(id).hidden = id !== section;
  byId("sign-out").hidden = !sessionStorage.getItem("token");
  Object.assign(byId("trouble"), { textContent: trouble, hidden: !trouble });
}

async function get(signal, path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/v1/${path}`, { signal, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}

async function follow() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const view = location.hash.length > 1 ? new BuildView(location.hash.slice(1)) : new Overview();
  for (let section = ""; !signal.aborted;) {
    let more = false;
    try {
      if (!document.hidden || !section) more = await view.refresh((path) => get(signal, path));
      show((section = view.section));
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === UNAUTHORISED) {
        const trouble = sessionStorage.getItem("token") ? error.message : "";
        sessionStorage.removeItem("token");
        return show("sign-in", trouble);
      }
      show(section, error.status ? error.message : "The coordinator does not answer. Trying again.");
    }
    if (!more) await new Promise((wake) => setTimeout(wake, REFRESH_MILLISECONDS));
  }
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("token").value = "";
  follow();
};
byId("sign-out").onclick = () => {
  sessionStorage.removeItem("token");
  location.reload();
};
onhashchange = follow;
follow();
