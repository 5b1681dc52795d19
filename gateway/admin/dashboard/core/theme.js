// Light or dark: the system's choice, unless the operator has switched away from it.

const SLOT = "usher.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (systemIsDark.matches ? "dark" : "light");

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(SLOT) ?? systemTheme();
}

export function restoreTheme() {
  systemIsDark.addEventListener("change", applyTheme);
  applyTheme();
}

export function toggleTheme() {
  const next = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  if (next === systemTheme()) localStorage.removeItem(SLOT);
  else localStorage.setItem(SLOT, next);
  applyTheme();
}
