// Asks before an order is sent, sends it, and shows the answer beside the button.

const ACTIONS = {
  isolate: {
    verb: "Isolate",
    done: "Isolated",
    consequence: "It gets no calls until someone closes it. Running calls finish.",
  },
  close: { verb: "Close", done: "Closed", consequence: "Calls go through again at once." },
  reset: {
    verb: "Reset",
    done: "Reset",
    consequence: "Calls go through again at once, and the faults counted so far are forgotten.",
  },
};

function subject({ policy, circuit, endpoint }) {
  const part = circuit ?? endpoint;
  return part ? `${part} in ${policy}` : `all of ${policy}`;
}

/** Resolves to whether the operator has confirmed. */
function ask(command) {
  const { verb, consequence } = ACTIONS[command.action];
  const dialog = document.querySelector("dialog");
  show(byId("question"), `${verb} ${subject(command)}?`);
  show(byId("consequence"), consequence);
  show(onSingleClick(byId("confirm")), verb);
  onSingleClick(byId("cancel"), () => dialog.close());
  // The second click of a double click must not take the focus away either.
  dialog.onmousedown = (event) => {
    if (event.detail > 1) event.preventDefault();
  };
  dialog.returnValue = "";
  dialog.showModal();
  // Never the button that confirms, which a key that is held down would press.
  byId("cancel").focus();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === "confirm");
  });
}

/** Resolves to a class and the words for what came of it. */
async function send(command) {
  try {
    const answer = await fetch(`${base}/circuits`, {
      method: "POST",
      headers: { ...authorization(), "content-type": "application/json" },
      body: JSON.stringify(command),
      signal: AbortSignal.timeout(10_000),
    });
    // A proxy in between may answer with anything.
    const { detail } = (await answer.json().catch(() => null)) ?? {};
    const done = `${ACTIONS[command.action].done} ${subject(command)} at ${clock(Date.now())}.`;
    if (answer.status === 204) return ["good", done];
    if (answer.status === 202) return ["warning", joined([done, detail], " ")];
    if (detail) return ["bad", `Not done: ${detail}.`];
    return ["bad", `The order may not have arrived: status ${answer.status}.`];
  } catch (error) {
    return ["bad", `The order may not have arrived: ${error.message}.`];
  }
}

/** Where the result of an order is shown. */
const resultLine = () => Object.assign(element("p", "result"), { role: "status" });

async function order(command, button, result) {
  const tell = (className, words) =>
    keepingStill(() => show(result, element("span", className, words)));
  button.classList.add("asking");
  const isConfirmed = await ask(command);
  button.classList.remove("asking");
  if (!isConfirmed) return;
  button.dispatchEvent(new Event("ordering", { bubbles: true }));
  tell("note", "Sending…");
  tell(...(await send(command)));
  dispatchEvent(new Event("ordered"));
}

/** `target` has a `policy`, and may have a `circuit` or an `endpoint`. */
function orderButtons(target, result) {
  const isWhole = !target.circuit && !target.endpoint;
  const buttons = Object.keys(ACTIONS).map((action) => {
    const button = element("button", action, isWhole ? `${action} all` : action);
    button.ariaLabel = `${action} ${subject(target)}`;
    return onSingleClick(button, () => order({ action, ...target }, button, result));
  });
  return element("div", "buttons", ...buttons);
}

/** The orders for a whole policy, and a field for a host that has no row. */
function policyOrders(policy) {
  const result = resultLine();
  const host = Object.assign(element("input"), {
    placeholder: "https://host:port",
    ariaLabel: `A host to isolate in ${policy}`,
    required: true,
    pattern: ".*\\S.*",
    spellcheck: false,
    autocapitalize: "off",
  });
  const button = onSingleClick(element("button", "", "isolate host"));
  const form = element("form", "", host, button);
  form.onsubmit = (event) => {
    event.preventDefault();
    order({ action: "isolate", policy, circuit: host.value.trim() }, button, result);
  };
  return element("div", "orders", form, orderButtons({ policy }, result), result);
}

