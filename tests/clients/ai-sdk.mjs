// Runs a tool loop with Vercel's AI SDK for each model that is named, and prints the answers.

import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const weather = tool({
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => `Rain in ${city}`,
});
const loop = { prompt: "hi", tools: { weather }, stopWhen: stepCountIs(2) };

const answers = {};
for (const name of process.argv.slice(2)) {
  answers[name] = [
    (await generateText({ model: openai(name), ...loop })).text,
    await streamText({ model: openai(name), ...loop }).text,
    await streamText({ model: openai.chat(name), ...loop }).text,
  ];
}
process.stdout.write(JSON.stringify(answers));
