import js from "@eslint/js";
import typescript from "typescript-eslint";

export default typescript.config(js.configs.recommended, typescript.configs.recommended, {
  rules: {
    eqeqeq: "error",
    // Names and source lines come from the user's program, and must stay text.
    "no-restricted-syntax": [
      "error",
      {
        selector: "Identifier[name=/^(innerHTML|outerHTML|insertAdjacentHTML)$/]",
        message: "Build elements instead of markup.",
      },
      {
        selector: "JSXIdentifier[name='dangerouslySetInnerHTML']",
        message: "Build elements instead of markup.",
      },
    ],
  },
});
