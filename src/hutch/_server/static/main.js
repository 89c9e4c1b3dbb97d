// Ties the parts together. The address says which run is shown; all else is read from the server.

import { getJson, post, runUrl, useToken } from "./api.js";
import { Composer } from "./composer.js";
import { $, h, icon, notify } from "./dom.js";
import { firstLine, stateName, stateTone } from "./format.js";
import { followsEnd, goToEnd, leaveEnd, openDrawer, setUpFrame } from "./frame.js";
import { History, runLink } from "./history.js";
import { Timeline } from "./timeline.js";
import { Turn } from "./turn.js";

const TURNS_PER_PAGE = 10;
const TOOLS_SHOWN = 8;

let turns = [];
let leaving = new AbortController();
let shownState = null;

setUpFrame();
takeTokenFromAddress();
addEventListener("hashchange", () => takeTokenFromAddress() && location.reload());
const agent = await readAgent();
const runs = new History((summaries) => {
  for (const summary of summaries) turns.find((turn) => turn.run.id === summary.id)?.hearOf(summary);
});
const composer = new Composer(agent.limits, send, () => turns.at(-1).steer("cancel"));
const timeline = new Timeline((turn, step) => {
  openDrawer();
  leaveEnd();
  turn.reveal(step);
});
$("#agent-name").textContent = agent.name ?? agent.type;
$("#model").textContent = agent.model_id ?? "";
$("#new-chat").onclick = () => setTimeout(() => $("#task").focus());
addEventListener("hashchange", openAddress);
openAddress();
runs.refresh();

/** The token comes after the #, which browsers never send. It must not stay in the history. */
function takeTokenFromAddress() {
  const [, token] = /^#token=(.+)/.exec(location.hash) ?? [];
  if (token) {
    useToken(token);
    history.replaceState(null, "", location.pathname);
  }
  return Boolean(token);
}

async function readAgent() {
  for (;;) {
    try {
      return await getJson("api/agent");
    } catch (error) {
      notify(error.message);
      await new Promise((resolve) => setTimeout(resolve, 2000));
    }
  }
}

async function openAddress() {
  leaving.abort();
  leaving = new AbortController();
  turns = [];
  const id = new URLSearchParams(location.hash.slice(1)).get("run");
  runs.select(id);
  showStatus(null);
  $("#thread").replaceChildren(id ? "" : welcome());
  goToEnd();
  if (id) await showEarlier(id);
}

/** Put a run, and the few that came before it in its conversation, at the top of the thread. */
async function showEarlier(id) {
  const { signal } = leaving;
  const chain = [];
  try {
    for (; id && chain.length < TURNS_PER_PAGE; id = chain[0].continues)
      chain.unshift(await getJson(runUrl(id)));
  } catch (error) {
    if (!signal.aborted) notify(error.message);
  }
  if (signal.aborted) return;
  const added = [];
  for (const run of chain) added.push(newTurn(run, added.at(-1)));
  turns.unshift(...added);
  const more = h("button.quiet.earlier", "Show earlier messages");
  more.onclick = () => {
    more.remove();
    leaveEnd();
    showEarlier(id);
  };
  $("#thread").prepend(
    id && chain.length === TURNS_PER_PAGE ? more : "",
    ...added.map((turn) => turn.element),
  );
  if (!turns.length) $("#thread").replaceChildren(welcome());
  showStatus(turns.at(-1));
  for (const turn of added.toReversed()) turn.follow();
}

function newTurn(run, earlier) {
  return new Turn(run, earlier, { agent, signal: leaving.signal, mayFold: followsEnd, changed });
}

async function send(task, files) {
  const { signal } = leaving;
  const run = await post("api/runs", { task, files, continues: turns.at(-1)?.run.id });
  turns.at(-1)?.follow(); // If it had no answer, it is closed now.
  if (signal.aborted) return;
  if (!turns.length) $("#thread").replaceChildren();
  const turn = newTurn({ ...run, task }, turns.at(-1));
  turns.push(turn);
  $("#thread").append(turn.element);
  history.pushState(null, "", runLink(run.id));
  runs.select(run.id);
  showStatus(turn);
  goToEnd();
  turn.follow();
}

function changed(turn, steps) {
  if (turn !== turns.at(-1)) return;
  showStatus(turn);
  timeline.show(turn, steps);
  document.documentElement.classList.add("has-run");
}

function showStatus(turn) {
  composer.show({ isLive: Boolean(turn?.isLive), isFollowUp: Boolean(turn) });
  const state = turn && (turn.isConnected ? turn.run.state : "Reconnecting");
  const status = turn && `${turn.run.id} ${state}`;
  if (status && status === shownState) return;
  shownState = status;
  $("#state").replaceChildren(turn ? h(`span.pill.${stateTone(state)}`, h("i.dot"), stateName(state)) : "");
  $("#show-timeline").hidden = !turn;
  document.title = turn ? `${firstLine(turn.run.task).slice(0, 60)} · hutch` : "hutch";
  if (turn) runs.refresh();
  else document.documentElement.classList.remove("has-run");
}

function welcome() {
  const members = [
    ...agent.managed_agents.map((one) => [one, "agent"]),
    ...agent.tools.map((one) => [one, "tool"]),
  ];
  const cards = members
    .slice(0, TOOLS_SHOWN)
    .map(([{ name, description }, kind]) =>
      h("li", icon(kind), h("code", name), h("small", firstLine(description))),
    );
  return h(
    ".welcome",
    h("img", { src: "static/icon.svg", alt: "", width: 56, height: 56 }),
    h("h2", "What should we work on?"),
    h("p", agent.description ?? "Describe a task, and watch each step as the agent takes it."),
    cards.length > 0 && h("ul", { "aria-label": "Tools" }, cards),
    members.length > TOOLS_SHOWN && h("small", `and ${members.length - TOOLS_SHOWN} more`),
  );
}
