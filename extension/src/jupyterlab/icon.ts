import { LabIcon } from "@jupyterlab/ui-components";
import svgstr from "../../style/icon.svg";

export const icon = new LabIcon({ name: "tensorlab:icon", svgstr });
