// The server renders every view. These modules only spare the reader a reload.

import "./copy.js";
import "./forms.js";
import "./timeline.js";
import "./upload.js";
import "./view.js";
