import js from "@eslint/js";
import globals from "globals";

const asMarkup = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  js.configs.recommended,
  {
    files: ["src/**"],
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-restricted-properties": ["error", ...asMarkup.map((property) => ({ property, message: "An event's text must stay text." }))],
    },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
