// The benchmark's Node app: it counts requests, and answers every hook.

import { createServer } from "node:http";

let count = 0;
const answer = (request, response) => request.resume().on("end", () => response.end(JSON.stringify({ count: ++count })));

createServer(answer).listen(8080, () => createServer(answer).listen(9000));
