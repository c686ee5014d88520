// A client made from the proto alone. In this folder:
//   npm install
//   node detect.js 127.0.0.1:50051 ../photos/cat.jpg cat
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const [address, path, ...phrases] = process.argv.slice(2);

const proto = fileURLToPath(new URL("../../protos/vision_decode_server/v1/vision.proto", import.meta.url));
// Without `defaults`, a coordinate of 0 would be undefined.
const definition = protoLoader.loadSync(proto, { defaults: true });
const { Vision } = grpc.loadPackageDefinition(definition).vision_decode_server.v1;
const client = new Vision(address, grpc.credentials.createInsecure());

const metadata = new grpc.Metadata();
const key = process.env.VISION_DECODE_API_KEY;
if (key) metadata.set("authorization", `Bearer ${key}`);

const request = { image: { encoded: readFileSync(path), name: path }, phrases };
client.detect(request, metadata, { deadline: Date.now() + 120_000 }, (error, response) => {
  client.close();
  if (error) {
    console.error(error.details);
    process.exitCode = 1;
    return;
  }
  for (const box of response.objects) console.log(JSON.stringify(box));
});
