import { defineConfig } from "@playwright/test";
import { launchOptions } from "./support/chromium.js";

export default defineConfig({
  testMatch: "*.spec.js",
  outputDir: "test-results",
  reporter: "list",
  forbidOnly: true,
  workers: 1,
  // These only end a test that is stuck. A busy machine must not reach them.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  use: {
    launchOptions,
    actionTimeout: 30_000,
    // Neither UTC nor a zone that a test chooses, so a time on the browser's own clock shows up.
    timezoneId: "America/Los_Angeles",
    screenshot: "only-on-failure",
  },
});
