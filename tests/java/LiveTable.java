import com.datastax.driver.core.Cluster;
import com.datastax.driver.core.ConsistencyLevel;
import com.datastax.driver.core.Host;
import com.datastax.driver.core.PreparedStatement;
import com.datastax.driver.core.QueryOptions;
import com.datastax.driver.core.ResultSet;
import com.datastax.driver.core.ResultSetFuture;
import com.datastax.driver.core.Row;
import com.datastax.driver.core.Session;
import com.datastax.driver.core.SimpleStatement;
import com.datastax.driver.core.SocketOptions;
import com.datastax.driver.core.Statement;
import com.datastax.driver.core.exceptions.DriverException;
import com.datastax.driver.core.policies.ConstantReconnectionPolicy;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.pulsar.client.api.BatchReceivePolicy;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.HashingScheme;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Messages;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Reader;
import org.apache.pulsar.client.api.SubscriptionType;

/**
 * Stands in for an application, the CDC agent and the connector on a table (p int, c int, v int, s int static), and in
 * the end compares the data topic, in key-value-avro, with the table. Files in the folder CONTROL steer it: it changes
 * rows while "write" exists, is the connector once "connect" exists, and compares and exits once "fold" exists.
 * Usage: LiveTable SERVICE_URL HOST:PORT TABLE EVENTS_TOPIC DATA_TOPIC PARTITIONS ROWS CHANGES_A_SECOND CONTROL
 */
public final class LiveTable {
    private static final int WRITERS = 4;
    /** One partition in this many is deleted whole, and another has its static column changed. */
    private static final int PARTITION_PERIOD = 100;
    private static final int ADDED_ROWS = 2;

    private record Key(int p, Integer c) {}

    private record Value(Integer v, Integer s) {}

    /** The last message of a key. A null value is a delete. */
    private record Last(Value value, long published) {}

    private final PulsarClient client;
    private final Session session;
    private final String table;
    private final int partitions;
    private final int rows;
    private final Path control;
    private final AtomicLong changes = new AtomicLong();

    private LiveTable(String[] args) throws IOException {
        URI host = URI.create("cql://" + args[1]);
        client = PulsarClient.builder().serviceUrl(args[0]).maxBackoffInterval(2, TimeUnit.SECONDS).build();
        session = Cluster.builder()
                .addContactPointsWithPorts(new InetSocketAddress(host.getHost(), host.getPort()))
                .withPort(host.getPort())
                .withQueryOptions(new QueryOptions().setMetadataEnabled(false))
                .withSocketOptions(new SocketOptions().setConnectTimeoutMillis(60_000).setReadTimeoutMillis(60_000))
                .withReconnectionPolicy(new ConstantReconnectionPolicy(1000))
                .withoutMetrics()
                .build()
                .connect();
        table = args[2];
        partitions = Integer.parseInt(args[5]);
        rows = Integer.parseInt(args[6]);
        control = Path.of(args[8]);
    }

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        LiveTable live = new LiveTable(args);
        Producer<byte[]> events = live.producer(args[3]);
        List<Thread> writers = new ArrayList<>();
        for (int index = 0; index < WRITERS; index++) {
            Random random = new Random(index);
            writers.add(start(() -> live.write(events, random, Long.parseLong(args[7]))));
        }
        start(() -> live.connect(args[3], args[4]));
        System.out.println("ready");
        for (Thread writer : writers) {
            writer.join();
        }
        events.flush();
        System.out.println("changes " + live.changes);
        live.await("fold");
        live.compare(live.fold(args[4]));
        Runtime.getRuntime().halt(0);
    }

    private static Thread start(Callable<Void> work) {
        Thread thread = new Thread(() -> {
            try {
                work.call();
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        });
        thread.start();
        return thread;
    }

    private void await(String file) throws InterruptedException {
        while (!Files.exists(control.resolve(file))) {
            Thread.sleep(20);
        }
    }

    private Producer<byte[]> producer(String topic) throws IOException {
        return client.newProducer()
                .topic(topic)
                .hashingScheme(HashingScheme.Murmur3_32Hash)
                .sendTimeout(0, TimeUnit.SECONDS)
                .blockIfQueueFull(true)
                .create();
    }

    /** Tries again for as long as a node is away. */
    private ResultSet execute(Statement statement) throws InterruptedException {
        while (true) {
            try {
                return session.execute(statement);
            } catch (DriverException away) {
                Thread.sleep(100);
            }
        }
    }

    /** Each change is followed by its event, which names a node that has the change, as the agent's does. */
    private Void write(Producer<byte[]> events, Random random, long rate) throws InterruptedException {
        long start = System.nanoTime();
        for (long done = 0; Files.exists(control.resolve("write")); done++) {
            TimeUnit.NANOSECONDS.sleep(start + done * WRITERS * 1_000_000_000L / rate - System.nanoTime());
            int p = random.nextInt(partitions);
            boolean isWhole = p % PARTITION_PERIOD <= 1;
            Key key = new Key(p, isWhole ? null : Integer.valueOf(random.nextInt(rows + ADDED_ROWS)));
            String where = " WHERE p = " + p + (isWhole ? "" : " AND c = " + key.c);
            boolean deletes = isWhole ? p % PARTITION_PERIOD == 0 : random.nextInt(4) == 0;
            String update = "UPDATE " + table + " SET " + (isWhole ? "s" : "v") + " = " + random.nextInt();
            Statement change = new SimpleStatement((deletes ? "DELETE FROM " + table : update) + where)
                    .setConsistencyLevel(random.nextBoolean() ? ConsistencyLevel.ONE : ConsistencyLevel.QUORUM);
            UUID node = execute(change).getExecutionInfo().getQueriedHost().getHostId();
            String value = "\0\2\u0040" + String.format("%032x", changes.incrementAndGet()) + "\2\u0048" + node;
            events.newMessage().keyBytes(encode(key.p, new Integer[] {key.c})).value(value.getBytes(StandardCharsets.US_ASCII)).sendAsync();
        }
        return null;
    }

    /** Like the connector, it skips a digest that it has seen for a key, and reads through the node that an event names. */
    private Void connect(String eventsTopic, String dataTopic) throws Exception {
        PreparedStatement row = session.prepare("SELECT v, s FROM " + table + " WHERE p = ? AND c = ?");
        PreparedStatement statics = session.prepare("SELECT s FROM " + table + " WHERE p = ? LIMIT 1");
        await("connect");
        Producer<byte[]> data = producer(dataTopic);
        Consumer<byte[]> consumer = client.newConsumer()
                .topic(eventsTopic)
                .subscriptionName("connector")
                .subscriptionType(SubscriptionType.Key_Shared)
                .batchReceivePolicy(BatchReceivePolicy.builder().maxNumMessages(200).timeout(5, TimeUnit.MILLISECONDS).build())
                .subscribe();
        Set<String> seen = new HashSet<>();
        while (true) {
            Messages<byte[]> batch = consumer.batchReceive();
            List<Callable<CompletableFuture<MessageId>>> writes = new ArrayList<>();
            for (Message<byte[]> event : batch) {
                String value = new String(event.getData(), StandardCharsets.US_ASCII);
                if (!seen.add(event.getKey() + value.substring(3, 3 + value.charAt(2) / 2))) {
                    continue;
                }
                Key key = decodeKey(event.getKeyBytes());
                Statement read = (key.c == null ? statics.bind(key.p) : row.bind(key.p, key.c))
                        .setConsistencyLevel(ConsistencyLevel.QUORUM);
                for (Host host : session.getCluster().getMetadata().getAllHosts()) {
                    if (value.endsWith(String.valueOf(host.getHostId()))) {
                        read.setHost(host);
                    }
                }
                ResultSetFuture answer = session.executeAsync(read);
                writes.add(() -> data.newMessage().keyBytes(event.getKeyBytes()).value(valueOf(key, read, answer)).sendAsync());
            }
            List<CompletableFuture<MessageId>> sent = new ArrayList<>();
            for (Callable<CompletableFuture<MessageId>> write : writes) {
                sent.add(write.call());
            }
            sent.forEach(CompletableFuture::join);
            consumer.acknowledgeAsync(batch);
        }
    }

    private byte[] valueOf(Key key, Statement read, ResultSetFuture answer) throws InterruptedException {
        Row found;
        try {
            found = answer.getUninterruptibly().one();
        } catch (DriverException away) {
            found = execute(read).one();
        }
        if (found == null) {
            return null;
        }
        return encode(null, key.c == null ? null : found.get("v", Integer.class), found.get("s", Integer.class));
    }

    /** Returns the last message of each key: the rows in an array, and after each partition's rows its own message. */
    private Last[] fold(String topic) throws Exception {
        Last[] last = new Last[partitions * (rows + ADDED_ROWS + 1)];
        List<Callable<Void>> reads = new ArrayList<>();
        for (String partition : client.getPartitionsForTopic(topic, false).get()) {
            reads.add(() -> {
                try (Reader<byte[]> reader = client.newReader().topic(partition).startMessageId(MessageId.earliest).create()) {
                    while (reader.hasMessageAvailable()) {
                        Message<byte[]> message = reader.readNext();
                        ByteBuffer bytes = message.getData() == null ? null : ByteBuffer.wrap(message.getData());
                        Value value = bytes == null ? null : new Value(nullableInt(bytes), nullableInt(bytes));
                        last[indexOf(decodeKey(message.getKeyBytes()))] = new Last(value, message.getPublishTime());
                    }
                }
                return null;
            });
        }
        ExecutorService readers = Executors.newFixedThreadPool(reads.size());
        for (Future<Void> read : readers.invokeAll(reads)) {
            read.get();
        }
        return last;
    }

    /** A partition's own message speaks for the static values and the deletion of all rows that were published before it. */
    private void compare(Last[] last) throws InterruptedException {
        Map<String, Long> counts = new HashMap<>(Map.of("rows", 0L, "missing", 0L, "stale", 0L, "brought back", 0L));
        Statement all = new SimpleStatement("SELECT p, c, v, s FROM " + table).setConsistencyLevel(ConsistencyLevel.ALL);
        for (Row row : execute(all)) {
            if (row.isNull("c")) {
                continue;
            }
            Key key = new Key(row.getInt("p"), row.getInt("c"));
            Last own = last[indexOf(key)];
            last[indexOf(key)] = null;
            counts.merge("rows", 1L, Long::sum);
            if (own == null || own.value == null) {
                counts.merge("missing", 1L, Long::sum);
                continue;
            }
            Last whole = last[indexOf(new Key(key.p, null))];
            Value statics = whole != null && whole.published >= own.published ? whole.value : own.value;
            if (!Objects.equals(own.value.v, row.get("v", Integer.class))
                    || !Objects.equals(statics.s, row.get("s", Integer.class))) {
                counts.merge("stale", 1L, Long::sum);
            }
        }
        for (int p = 0; p < partitions; p++) {
            Last whole = last[indexOf(new Key(p, null))];
            for (int c = 0; c < rows + ADDED_ROWS; c++) {
                Last own = last[indexOf(new Key(p, c))];
                if (own != null && own.value != null && (whole == null || whole.value != null || whole.published < own.published)) {
                    counts.merge("brought back", 1L, Long::sum);
                }
            }
        }
        counts.forEach((name, count) -> System.out.println(name + " " + count));
    }

    private int indexOf(Key key) {
        return key.p * (rows + ADDED_ROWS + 1) + (key.c == null ? rows + ADDED_ROWS : key.c);
    }

    /** An Avro record of a plain int, unless that is null, and then of nullable ints. */
    private static byte[] encode(Integer plain, Integer... nullables) {
        ByteArrayOutputStream out = new ByteArrayOutputStream();
        if (plain != null) {
            writeInt(plain, out);
        }
        for (Integer nullable : nullables) {
            writeInt(nullable == null ? 0 : 1, out);
            if (nullable != null) {
                writeInt(nullable, out);
            }
        }
        return out.toByteArray();
    }

    private static void writeInt(int value, ByteArrayOutputStream out) {
        int zigzag = value << 1 ^ value >> 31;
        for (; (zigzag & ~0x7f) != 0; zigzag >>>= 7) {
            out.write(zigzag & 0x7f | 0x80);
        }
        out.write(zigzag);
    }

    private static Key decodeKey(byte[] key) {
        ByteBuffer bytes = ByteBuffer.wrap(key);
        return new Key(readInt(bytes), nullableInt(bytes));
    }

    private static Integer nullableInt(ByteBuffer bytes) {
        return readInt(bytes) == 0 ? null : Integer.valueOf(readInt(bytes));
    }

    private static int readInt(ByteBuffer bytes) {
        int zigzag = 0;
        for (int shift = 0; ; shift += 7) {
            byte next = bytes.get();
            zigzag |= (next & 0x7f) << shift;
            if (next >= 0) {
                return zigzag >>> 1 ^ -(zigzag & 1);
            }
        }
    }
}
