// Sends the orders of the page's forms, and shows what each did and the command that does the same.

import { element, fill } from "./text.js";

// Gives a form's one button another order. An order is never sent by a button that does not name it.
export function offer(id, order, label) {
  const button = document.querySelector(`#${id} button`);
  if (button.value !== order) Object.assign(button, { value: order, textContent: label });
}

export function undoForm(pattern) {
  const hidden = (name, value) => element("input", { type: "hidden", name, defaultValue: value });
  const button = element("button", { name: "order", value: "exclude" }, "Undo");
  return element("form", { className: "order" }, hidden("pattern", pattern), hidden("undo", "yes"), button);
}

// What the view itself adds to the fields of a form within it.
function subjectOf({ view, subject, options }, order) {
  if (view === "host") return { host: subject, ...(order === "retry" && { outcome: "failed" }) };
  const { host = "", status = "", outcome = "failed" } = options;
  return { search: subject, host, status, outcome };
}

function showAnswer(state, text, command) {
  document.getElementById("answer").dataset.state = state;
  const line = command ? element("p", {}, element("code", {}, command)) : "";
  fill("answer", element("p", {}, text), line);
}

export const clearAnswer = () => fill("answer");

export function takeOrders(send, route, refresh) {
  let isBusy = false;
  addEventListener("submit", async (event) => {
    const form = event.target;
    if (!form.matches(".order")) return;
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    const order = form.querySelector("button").value;
    const subject = form.closest("#detail") ? subjectOf(route(), order) : {};
    showAnswer("waiting", "Waiting for the crawl…");
    try {
      const { text, command } = await send({ ...subject, ...Object.fromEntries(new FormData(form)), order });
      form.reset();
      await refresh();
      showAnswer("done", text, command);
    } catch (error) {
      showAnswer("refused", error.message);
    }
    isBusy = false;
  });
}
