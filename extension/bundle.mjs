// Bundles the views for their three hosts: lib/ for JupyterLab, and one file for widgets and reports.
import { build } from "esbuild";
import { existsSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";

const STATIC = "../tensorlab/_static";
const common = { bundle: true, minify: true, target: "es2022", metafile: true };

const worker = await build({ ...common, entryPoints: ["src/graph/worker.ts"], write: false });

// A report has no server to fetch a worker from, so its source travels as a string.
const workerSource = {
  name: "worker-source",
  setup(bundler) {
    bundler.onResolve({ filter: /^layout-worker-source$/ }, ({ path }) => ({
      path,
      namespace: "worker",
    }));
    bundler.onLoad({ filter: /./, namespace: "worker" }, () => ({
      contents: worker.outputFiles[0].text,
      loader: "text",
    }));
  },
};
const views = {
  ...common,
  format: "esm",
  loader: { ".css": "text", ".svg": "text" },
  plugins: [workerSource],
};

const standalone = await build({
  ...views,
  entryPoints: ["src/hosts/standalone.ts"],
  outfile: `${STATIC}/views.js`,
});

rmSync("lib", { recursive: true, force: true });
await build({
  ...views,
  entryPoints: ["src/jupyterlab/index.ts"],
  outdir: "lib",
  splitting: true,
  external: ["@jupyterlab/*", "@lumino/*", "@codemirror/*"],
});

function notice(name) {
  const folder = `node_modules/${name}`;
  const { version, license } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const file = readdirSync(folder).find((each) => /^licen[cs]e/i.test(each));
  const text = file && existsSync(`${folder}/${file}`) ? readFileSync(`${folder}/${file}`) : "";
  return `${name} ${version} (${license})\n\n${text}`;
}

const inputs = Object.keys({ ...worker.metafile.inputs, ...standalone.metafile.inputs });
const packages = inputs.flatMap(
  (path) => path.match(/^node_modules\/((@[^/]+\/)?[^/]+)/)?.[1] ?? [],
);
const notices = [...new Set(packages)].sort().map(notice);
notices.push(
  "@viz-js/viz contains Graphviz (Eclipse Public License 2.0, https://graphviz.org/license/),\n" +
    "whose source is at https://gitlab.com/graphviz/graphviz, and Expat (MIT).\n",
);
writeFileSync(`${STATIC}/third-party-licenses.txt`, notices.join(`\n${"-".repeat(80)}\n`));
