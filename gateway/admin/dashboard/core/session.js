// Who is signed in, and what the gateway has turned on.

import { get } from "./api.js";

/** @type {import("./types.js").Session} */
export let session;

/** Reads the session. A change of policy can change it, so that calls this again. */
export async function openSession() {
  session = await get("session");
}

export const isAdmin = () => session.role === "admin";
