/** The views and their chart library, which JupyterLab should not have to load in order to start. */
export const loadViews = () => import("../hosts/mount");
