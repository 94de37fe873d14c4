import com.datastax.driver.core.BatchStatement;
import com.datastax.driver.core.Cluster;
import com.datastax.driver.core.PreparedStatement;
import com.datastax.driver.core.QueryOptions;
import com.datastax.driver.core.Session;
import java.net.InetSocketAddress;
import java.net.URI;
import java.time.Instant;
import java.util.Date;
import org.slf4j.LoggerFactory;

/** Creates and fills the demo's table. Usage: FillReadings HOST:PORT KEYSPACE ROWS */
public final class FillReadings {
    private static final int ROWS_PER_SENSOR = 50;
    private static final Instant START = Instant.parse("2025-01-01T00:00:00Z");

    private FillReadings() {}

    public static void main(String[] args) {
        ((ch.qos.logback.classic.Logger) LoggerFactory.getLogger("ROOT")).setLevel(ch.qos.logback.classic.Level.ERROR);
        URI host = URI.create("cql://" + args[0]);
        String keyspace = args[1];
        int rows = Integer.parseInt(args[2]);
        try (Cluster cluster = Cluster.builder()
                        .addContactPointsWithPorts(new InetSocketAddress(host.getHost(), host.getPort()))
                        .withQueryOptions(new QueryOptions().setMetadataEnabled(false))
                        .withoutMetrics()
                        .build();
                Session session = cluster.connect()) {
            session.execute("CREATE KEYSPACE " + keyspace
                    + " WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}");
            String table = keyspace + ".readings";
            session.execute("CREATE TABLE " + table + " (sensor text, at timestamp, value double,"
                    + " PRIMARY KEY (sensor, at)) WITH cdc = true");
            PreparedStatement insert = session.prepare("INSERT INTO " + table + " (sensor, at, value) VALUES (?, ?, ?)");
            for (int first = 0; first < rows; first += ROWS_PER_SENSOR) {
                BatchStatement batch = new BatchStatement(BatchStatement.Type.UNLOGGED);
                for (int row = first; row < Math.min(rows, first + ROWS_PER_SENSOR); row++) {
                    batch.add(insert.bind("sensor-" + first / ROWS_PER_SENSOR, Date.from(START.plusSeconds(row)), Math.sin(row)));
                }
                session.execute(batch);
            }
        }
    }
}
