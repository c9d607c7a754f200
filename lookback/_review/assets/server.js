// Requests to the server.

import { person, state } from "./state.js";

/** The server's own refusal, as opposed to a lost connection. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(route, options, patienceS = 20) {
  const response = await fetch(`review/${route}`, { signal: AbortSignal.timeout(1000 * patienceS), ...options });
  const body = await response.json().catch((error) => {
    if (response.ok) throw error;
    return { error: `The server answered ${response.status}.` };
  });
  if (!response.ok) throw new Refusal(response.status, body.error);
  return body;
}

export const get = (route, parameters = {}) => request(`${route}?${new URLSearchParams(parameters)}`);

export function post(route, fields, { patienceS, keepalive } = {}) {
  const body = JSON.stringify({ person: person(), run: state.run?.run, ...fields });
  return request(route, { method: "POST", headers: { "Content-Type": "application/json" }, body, keepalive }, patienceS);
}

export const explain = (error) => (error instanceof Refusal ? error.message : "The server cannot be reached.");
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
