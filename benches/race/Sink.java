import com.fasterxml.jackson.annotation.JsonIgnoreProperties;
import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.UUID;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The fastest consumer that one would write by hand: folded upserts, with no ledger and no guard. */
public final class Sink {
    private static final int THREADS = 2;
    private static final String UPSERT = "INSERT INTO balance SELECT * FROM unnest(?, ?, ?, ?, ?)"
            + " ON CONFLICT (employee_id) DO UPDATE SET (version, days, kind, note) ="
            + " (excluded.version, excluded.days, excluded.kind, excluded.note)";
    private static final ObjectReader JSON = new ObjectMapper().readerFor(Change.class);

    @JsonIgnoreProperties(ignoreUnknown = true)
    record Change(
            @JsonProperty("event_id") UUID id,
            @JsonProperty("employee_id") long key,
            long version,
            double days,
            String kind,
            String note) {}

    private final Connection database;

    private Sink() throws SQLException {
        database = DriverManager.getConnection(System.getenv("RACE_JDBC_URL"));
        database.setAutoCommit(false);
    }

    public static void main(String[] arguments) {
        for (int thread = 0; thread < THREADS; thread++) {
            new Thread(() -> {
                try {
                    new Sink().run();
                } catch (IOException | SQLException | RuntimeException error) {
                    error.printStackTrace();
                    Runtime.getRuntime().halt(1);
                }
            }).start();
        }
    }

    private void run() throws IOException, SQLException {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", System.getenv("RACE_BROKERS"));
        settings.put("group.id", System.getenv("RACE_TOPIC"));
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", "false");
        settings.put("max.poll.records", "20000");
        settings.put("max.partition.fetch.bytes", String.valueOf(16 * 1024 * 1024));
        // Both threads must own partitions before the warm-up ends.
        settings.put("heartbeat.interval.ms", "200");
        try (var kafka = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            kafka.subscribe(Set.of(System.getenv("RACE_TOPIC")));
            while (true) {
                List<Change> changes = new ArrayList<>();
                for (ConsumerRecord<byte[], byte[]> fetched : kafka.poll(Duration.ofSeconds(1))) {
                    changes.add(JSON.readValue(fetched.value()));
                }
                if (!changes.isEmpty()) {
                    commitRows(changes);
                    kafka.commitAsync();
                }
            }
        }
    }

    /** Writes the last version of each key to arrive. */
    private void commitRows(List<Change> changes) throws SQLException {
        Map<Long, Change> byKey = new HashMap<>(2 * changes.size());
        for (Change change : changes) {
            byKey.put(change.key(), change);
        }
        List<Change> rows = new ArrayList<>(byKey.values());
        rows.sort(Comparator.comparingLong(Change::key));
        long[] keys = new long[rows.size()];
        long[] versions = new long[rows.size()];
        double[] days = new double[rows.size()];
        String[] kinds = new String[rows.size()];
        String[] notes = new String[rows.size()];
        for (int index = 0; index < rows.size(); index++) {
            Change row = rows.get(index);
            keys[index] = row.key();
            versions[index] = row.version();
            days[index] = row.days();
            kinds[index] = row.kind();
            notes[index] = row.note();
        }
        try (PreparedStatement upsert = database.prepareStatement(UPSERT)) {
            execute(upsert, keys, versions, days, kinds, notes);
        }
        database.commit();
    }

    private static void execute(PreparedStatement statement, Object... parameters) throws SQLException {
        for (int index = 0; index < parameters.length; index++) {
            statement.setObject(index + 1, parameters[index]);
        }
        statement.executeUpdate();
    }
}
