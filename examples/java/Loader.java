// Appends surrogate keys to facts, with nothing but stubs generated from proto/.
//
//   examples/java/run.sh HOST:PORT FACT LOAD_ID < facts.tsv > out.tsv
//
// The input is tab-separated, with a header. Running a load id again logs no miss twice.

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.protobuf.ByteString;
import dimkey.v1.ColumnOuterClass.Column;
import dimkey.v1.ColumnOuterClass.LoadInfo;
import dimkey.v1.ColumnOuterClass.RowNumbers;
import dimkey.v1.DimkeyServiceGrpc;
import dimkey.v1.LoadOuterClass.CommitFactLoadRequest;
import dimkey.v1.Lookup.BatchInfo;
import dimkey.v1.Lookup.ResolveRequest;
import dimkey.v1.Lookup.ResolvedKeys;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import java.io.BufferedReader;
import java.io.BufferedWriter;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.InputStreamReader;
import java.io.OutputStreamWriter;
import java.security.MessageDigest;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;

public class Loader {
  static final int BATCH_ROWS = 10_000;
  static final String PUSHBACK = "grpc-retry-pushback-ms";

  public static void main(String[] args) throws Exception {
    ManagedChannel channel =
        ManagedChannelBuilder.forTarget(args[0])
            .usePlaintext()
            .maxInboundMessageSize(64 << 20)
            .build();
    var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    var out =
        new BufferedWriter(new OutputStreamWriter(new FileOutputStream(FileDescriptor.out), UTF_8));
    var load = LoadInfo.newBuilder().setId(args[2]).setSource("standard input").build();
    var audit = CommitFactLoadRequest.newBuilder().setFact(args[1]).setLoad(load);
    var digest = MessageDigest.getInstance("SHA-256");
    String header = in.readLine();

    long done = 0;
    for (boolean more = true; more; ) {
      List<String> lines = new ArrayList<>();
      for (String line; lines.size() < BATCH_ROWS && (line = in.readLine()) != null; ) {
        lines.add(line);
      }
      more = lines.size() == BATCH_ROWS;
      // The load id and the batch's number are what make a retry safe.
      var rows = RowNumbers.newBuilder().setFirst(done + 2);
      ResolveRequest request =
          ResolveRequest.newBuilder()
              .setFact(args[1])
              .setBatch(BatchInfo.newBuilder().setLoad(load).setNumber(done).setRows(rows))
              .addAllColumns(columns(header, lines, done + 2))
              .build();
      digest.update(request.toByteArray());
      List<ResolvedKeys> references = call(channel, s -> s.resolve(request)).getReferencesList();

      if (done == 0) {
        out.write(header);
        for (ResolvedKeys keys : references) {
          out.write("\t" + keys.getColumn());
          audit.addReferencesBuilder().setColumn(keys.getColumn()).setDimension(keys.getDimension());
        }
        out.write("\n");
      }
      for (int row = 0; row < lines.size(); row++) {
        out.write(lines.get(row));
        for (int i = 0; i < references.size(); i++) {
          long key = references.get(i).getKeys(row);
          out.write("\t" + key);
          var count = audit.getReferencesBuilder(i);
          if (key == -1) count.setMisses(count.getMisses() + 1);
        }
        out.write("\n");
      }
      done += lines.size();
    }
    out.flush();
    audit.setInputDigest(ByteString.copyFrom(digest.digest())).getCountsBuilder().setRows(done);
    call(channel, s -> s.commitFactLoad(audit.build()));
    channel.shutdownNow();
  }

  // Every column goes: the server picks the ones that the fact needs.
  static List<Column> columns(String header, List<String> lines, long firstLine) {
    List<Column.Builder> columns = new ArrayList<>();
    for (String name : header.split("\t", -1)) columns.add(Column.newBuilder().setName(name));
    for (int row = 0; row < lines.size(); row++) {
      String[] fields = lines.get(row).split("\t", -1);
      if (fields.length != columns.size()) {
        throw new IllegalArgumentException("line " + (firstLine + row) + " does not fit the header");
      }
      for (int i = 0; i < fields.length; i++) columns.get(i).addStrings(fields[i]);
    }
    return columns.stream().map(Column.Builder::build).toList();
  }

  // Sends the same request again while the server restarts or asks for a pause.
  static <T> T call(
      ManagedChannel channel, Function<DimkeyServiceGrpc.DimkeyServiceBlockingStub, T> send)
      throws InterruptedException {
    for (int attempt = 1; ; attempt++) {
      try {
        return send.apply(
            DimkeyServiceGrpc.newBlockingStub(channel).withDeadlineAfter(5, TimeUnit.MINUTES));
      } catch (StatusRuntimeException e) {
        boolean away = e.getStatus().getCode() == Status.Code.UNAVAILABLE;
        boolean busy = e.getTrailers() != null && e.getTrailers().keys().contains(PUSHBACK);
        if (!(away || busy) || attempt == 60) throw e;
        Thread.sleep(1000);
      }
    }
  }
}
