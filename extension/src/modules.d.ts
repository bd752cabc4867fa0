// What bundle.mjs loads as text.
declare module "*.css" {
  const text: string;
  export default text;
}
declare module "*.svg" {
  const text: string;
  export default text;
}
declare module "layout-worker-source" {
  const text: string;
  export default text;
}
