// The join of quix_join.py in Kafka Streams, at least once. Usage: StreamsJoin BROKER IMAGES NAME STATE

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.time.Instant;
import java.util.*;
import org.apache.kafka.common.header.internals.RecordHeaders;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

public class StreamsJoin extends ContextualProcessor<byte[], byte[], byte[], byte[]> {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static String images;
  private KeyValueStore<byte[], byte[]> cases;

  record Label(String text, String time) {}

  @Override
  public void init(ProcessorContext<byte[], byte[]> context) {
    super.init(context);
    cases = context.getStateStore("cases");
  }

  @Override
  public void process(Record<byte[], byte[]> record) {
    try {
      join(record);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  // A case is the image's time, or "" before it has come, then its labels, then its bytes until they are sent.
  private void join(Record<byte[], byte[]> record) throws IOException {
    String time = "", now = Instant.ofEpochMilli(record.timestamp()).toString();
    var labels = new ArrayList<Label>();
    byte[] data = {}, stored = cases.get(record.key());
    if (stored != null) {
      var in = new DataInputStream(new ByteArrayInputStream(stored));
      time = in.readUTF();
      for (int count = in.readInt(); count > 0; count--) labels.add(new Label(in.readUTF(), in.readUTF()));
      data = in.readAllBytes();
    }
    int sent = time.isEmpty() ? 0 : labels.size();
    if (context().recordMetadata().orElseThrow().topic().equals(images)) {
      if (!time.isEmpty()) return;
      time = now;
      data = record.value();
    } else {
      var fields = JSON.readTree(record.value());
      var label = new Label(fields.get("label").asText(), fields.path("time").asText(now));
      if (labels.contains(label)) return;
      labels.add(label);
    }
    for (Label label : time.isEmpty() ? List.<Label>of() : labels.subList(sent, labels.size())) {
      var headers = new RecordHeaders()
          .add("time", time.getBytes(UTF_8))
          .add("label", label.text.getBytes(UTF_8))
          .add("label-time", label.time.getBytes(UTF_8));
      context().forward(new Record<>(record.key(), data, record.timestamp(), headers));
      data = new byte[0];
    }
    var bytes = new ByteArrayOutputStream(data.length + 100);
    var out = new DataOutputStream(bytes);
    out.writeUTF(time);
    out.writeInt(labels.size());
    for (Label label : labels) {
      out.writeUTF(label.text);
      out.writeUTF(label.time);
    }
    out.write(data);
    cases.put(record.key(), bytes.toByteArray());
  }

  public static void main(String[] arguments) {
    images = arguments[1];
    String name = arguments[2];
    var settings = new Properties();
    settings.putAll(Map.of(
        "bootstrap.servers", arguments[0],
        "application.id", name,
        "state.dir", arguments[3],
        "commit.interval.ms", "500",
        "isolation.level", "read_committed",
        "batch.size", "524288",
        "default.key.serde", Serdes.ByteArraySerde.class.getName(),
        "default.value.serde", Serdes.ByteArraySerde.class.getName()));
    var store = Stores.keyValueStoreBuilder(
        Stores.persistentKeyValueStore("cases"), Serdes.ByteArray(), Serdes.ByteArray());
    var topology = new Topology()
        .addSource("inputs", images, name + ".labels")
        .addProcessor("join", StreamsJoin::new, "inputs")
        .addStateStore(store, "join")
        .addSink("labeled", name + ".labeled", "join");
    new KafkaStreams(topology, settings).start();
  }
}
