import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.impl.PulsarClientImpl;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/**
 * Prints, as JSON lines, each topic's stored schema and then its messages. Bytes are in hex.
 * Usage: ReadTopics SERVICE_URL TOPIC...
 */
public final class ReadTopics {
    private static final ObjectMapper JSON = new ObjectMapper();

    private ReadTopics() {}

    public static void main(String[] args) throws Exception {
        try (PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build()) {
            for (String topic : List.of(args).subList(1, args.length)) {
                SchemaInfo schema = ((PulsarClientImpl) client).getSchema(topic).get().orElse(null);
                if (schema != null) {
                    printSchema(topic, schema);
                }
                List<String> partitions = client.getPartitionsForTopic(topic, false).get();
                for (int index = 0; index < partitions.size(); index++) {
                    try (Reader<byte[]> reader =
                            client.newReader().topic(partitions.get(index)).startMessageId(MessageId.earliest).create()) {
                        while (reader.hasMessageAvailable()) {
                            printMessage(topic, index, reader.readNext());
                        }
                    }
                }
            }
        }
    }

    private static void printSchema(String topic, SchemaInfo schema) throws Exception {
        ByteBuffer halves = ByteBuffer.wrap(schema.getSchema());
        boolean isKeyValue = schema.getType() == SchemaType.KEY_VALUE;
        Map<String, Object> line =
                new HashMap<>(Map.of("topic", topic, "type", schema.getType(), "properties", schema.getProperties()));
        for (String half : isKeyValue ? List.of("key_schema", "value_schema") : List.of("value_schema")) {
            byte[] text = new byte[isKeyValue ? halves.getInt() : halves.remaining()];
            halves.get(text);
            line.put(half, new String(text, StandardCharsets.UTF_8));
        }
        System.out.println(JSON.writeValueAsString(line));
    }

    private static void printMessage(String topic, int partition, Message<byte[]> message) throws Exception {
        System.out.println(JSON.writeValueAsString(Map.of(
                "topic", topic,
                "partition", partition,
                "key", hex(message.getKeyBytes()),
                "base64_flag", message.hasBase64EncodedKey(),
                "payload", hex(message.getData()),
                "properties", message.getProperties(),
                "schema_version", hex(message.getSchemaVersion()))));
    }

    private static String hex(byte[] bytes) {
        return bytes == null ? "absent" : HexFormat.of().formatHex(bytes);
    }
}
