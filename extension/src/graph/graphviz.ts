/** One Graphviz worker for the whole page. */

const TIME_LIMIT_MS = 10_000;

let script: Promise<string> | undefined;
let worker: Worker | undefined;
let queue: Promise<unknown> = Promise.resolve();

async function loadScript(): Promise<string> {
  const { default: source } = await import("layout-worker-source");
  return URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
}

async function ask(dot: string): Promise<string | null> {
  const running = (worker ??= new Worker(await (script ??= loadScript())));
  let timer = 0;
  const answer = await new Promise<string | null>((resolve) => {
    timer = setTimeout(() => resolve(null), TIME_LIMIT_MS);
    running.onmessage = ({ data }) => resolve(data);
    running.onerror = () => resolve(null);
    running.postMessage(dot);
  });
  clearTimeout(timer);
  if (answer === null) {
    running.terminate();
    worker = undefined;
  }
  return answer;
}

/** Graphviz's JSON for `dot`; null if it failed, ran out of time, or is no longer wanted. */
export function runGraphviz(dot: string, wanted: () => boolean): Promise<string | null> {
  const answer = queue.then(() => (wanted() ? ask(dot) : null)).catch(() => null);
  queue = answer;
  return answer;
}
