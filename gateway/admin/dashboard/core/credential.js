// The operator's key or JWT. It is kept for this tab only.

const SLOT = "usher.credential";

export const credential = {
  get: () => sessionStorage.getItem(SLOT),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(SLOT, value),
  forget: () => sessionStorage.removeItem(SLOT),

  /** Moves the key of a `#key=…` link out of the address, and says whether there was one. */
  takeFromAddress() {
    if (!location.hash.startsWith("#key=")) return false;
    // A "+" in a key is not a space.
    const link = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
    credential.set(link.get("key") ?? "");
    history.replaceState(null, "", location.pathname);
    return true;
  },
};
