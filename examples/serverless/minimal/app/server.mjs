import { createServer } from "node:http";

createServer((request, response) => {
  console.log(`${request.method} ${request.url}`);
  response.end("Hello from a sandbox\n");
}).listen(8080);
